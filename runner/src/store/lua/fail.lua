-- Running -> waiting or dead; or running -> cancelled, if it was cancelled while it ran.
--
-- KEYS   the queue
-- ARGV   for each job its id, fence, what follows, the delay in ms, and its report or ''.
--        What follows is 'dead'; or the counter to charge: 'attempt', 'transient', 'canary' or
--        'nothing'; or the server that is out: 'database', 'redis' or 'relay'.
-- Reply  nothing
--
-- A job without the current fence is passed over, so repeating the call does nothing.

local q = queue(1)
local is_full = proceed_when_full(q)

local AWAITS = { database = AWAITS_DATABASE, redis = AWAITS_REDIS, relay = AWAITS_RELAY }
local COUNTS_FOR_VERSION = { attempt = true, dead = true, canary = true }

-- The job keeps its lanes. The report of a run that used no attempt replaces the last such report,
-- so that snoozes do not grow the history.
local function requeue(job, charge, delay, report)
  if charge == 'attempt' or charge == 'canary' then
    add_to_history(q, job, report)
  elseif report ~= '' then
    call('HSET', q.details, 'note' .. job.id, report)
    set_flag(job, DETAILED)
  end
  retake_key(q, job)
  clear_flag(job, IN_DOUBT)
  put(q, q.waiting, delay == 0 and first_position(job.id) or new_position(q, job.id, after(delay)), job)
end

while more_args() do
  local id, fence, follows, delay, report = next_arg(), next_arg(), next_arg(), next_arg(), next_arg()
  local entry = call('HGET', q.running, id)
  if is_owned(q, id, entry, fence) then
    call('HDEL', q.running, id)
    local job = decode(entry, STAMP)
    clear_flag(job, AWAITS_DATABASE + AWAITS_REDIS + AWAITS_RELAY)
    if follows == 'attempt' or follows == 'dead' then
      job.attempts, job.transient_failures = job.attempts + 1, 0
      call('HINCRBY', q.meta, 'failed', 1)
    elseif follows == 'transient' then
      job.transient_failures = job.transient_failures + 1
    elseif follows == 'canary' then
      set_flag(job, FAILED_ON_CANARY)
    elseif AWAITS[follows] and q.layout > 1 then
      set_flag(job, AWAITS[follows])
    end
    if is_full then
      -- A step that a full Redis has refused stops the queue's claims on every runner.
      call('HINCRBY', q.meta, 'overshoot', follows == 'redis' and 2 * MAX_OVERSHOOT or #report)
    end
    if COUNTS_FOR_VERSION[follows] then
      call('HINCRBY', q.meta, 'failed:' .. struct.unpack('>I4', entry, FENCE + 1), 1)
    end
    if has(job, CANCELLED) and not has(job, COMMITTED) then
      finish(q, job, CANCEL)
    elseif follows == 'dead' then
      finish(q, job, { state = dead_or_blocked(job), report = report })
    else
      requeue(job, follows, tonumber(delay), report)
    end
  end
end
