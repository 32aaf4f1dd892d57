-- An operator's actions, each on jobs that meet a condition.
--
--   retry    dead or blocked -> waiting, with all its attempts. Its history, steps and effects stay
--   skip     blocked -> waiting, without the effect that was refused
--   cancel   waiting -> cancelled. A running job is only marked: fail.lua ends it, unless it commits
--   purge    waiting, dead or blocked -> nothing
--
-- KEYS   the queue, then the index of dead letters
-- ARGV   the action; the state that the jobs must be in, or ''; the earliest and the latest time
--        at which they may have entered it; then ids
-- Reply  for each, 'retried', 'skipped', 'cancelled', 'marked' or 'purged'; or why not: its state,
--        'committed', 'changed' or 'missing'

local action, wanted_state = next_arg(), next_arg()
local earliest, latest = tonumber(next_arg()), tonumber(next_arg())
proceed_when_full(q)

local function remove_dead_or_blocked(job)
  local id = job.id
  remove_from_index(job)
  call('ZREM', q.dead, id)
  call('ZREM', q.blocked, id)
  call('HDEL', q.details, 'dead' .. id, 'cause' .. id)
end

local function retry(job)
  remove_dead_or_blocked(job)
  job.attempts = 0
  retake_key(q, job)
  schedule(q, new_position(q, job.id, now), job)
  return 'retried'
end

local function skip(job)
  local rest = call('HGET', q.details, 'rest' .. job.id)
  local _, _, following = read_effect(rest, 2)
  call('HSET', q.details, 'rest' .. job.id, sub(rest, 1, 1) .. sub(rest, following))
  add_to_history(q, job, host_report(job.attempts + 1, 0, 'an operator skipped the refused write'))
  retry(job)
  return 'skipped'
end

local function cancel_waiting(job)
  if has(job, COMMITTED) then
    return 'committed'
  end
  finish(q, job, CANCEL)
  return 'cancelled'
end

local function cancel_running(job)
  set_flag(job, CANCELLED)
  update_running(q, job.entry, job)
  return 'marked'
end

local function purge_waiting(job)
  -- A blocked job that waits to resume is not one of the waiting jobs that were meant.
  if has(job, COMMITTED) and wanted_state ~= '' then
    return 'committed'
  end
  finish(q, job, PURGE)
  return 'purged'
end

local function purge_dead_or_blocked(job)
  remove_dead_or_blocked(job)
  finish(q, job, PURGE)
  return 'purged'
end

local by_state = ({
  retry = { dead = retry, blocked = retry },
  skip = { blocked = skip },
  cancel = { waiting = cancel_waiting, running = cancel_running },
  purge = { waiting = purge_waiting, dead = purge_dead_or_blocked, blocked = purge_dead_or_blocked },
})[action]

local function act(job)
  if not job then
    return 'missing'
  elseif wanted_state ~= '' and job.state ~= wanted_state or job.time < earliest or job.time > latest then
    return 'changed'
  end
  return by_state[job.state] and by_state[job.state](job) or job.state
end

local replies = {}
while more_args() do
  replies[#replies + 1] = act(locate(next_arg()))
end
return replies
