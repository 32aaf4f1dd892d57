-- Running -> waiting or dead; or running -> cancelled, if the job was marked so.
--
-- KEYS   the queue
-- ARGV   for each job its id, fence, what follows, the delay in ms, and its report or ''.
--        What follows is 'bury'; or the counter to charge: 'attempt', 'setback', 'canary' or
--        'nothing'; or the server that is out: 'database', 'redis' or 'relay'.
-- Reply  nothing
--
-- A job without the current fence is passed over, so repeating the call does nothing.

local q = queue(1)
local is_full = proceed_when_full(q)

local AWAITS = { database = AWAITS_DATABASE, redis = AWAITS_REDIS, relay = AWAITS_RELAY }
local COUNTS_FOR_VERSION = { attempt = true, bury = true, canary = true }

-- It keeps its lane. A report that used no attempt only replaces the last such one.
local function requeue(job, charge, delay, report)
  if charge == 'attempt' or charge == 'canary' then
    add_to_history(q, job, report)
  elseif report ~= '' then
    call('HSET', q.details, 'note' .. job.id, report)
    mark(job, DETAILED)
  end
  retake_key(q, job)
  unmark(job, IN_DOUBT)
  put(q, q.waiting, delay == 0 and first_position(job.id) or new_position(q, job.id, after(delay)), job)
end

while more_args() do
  local id, fence, follows, delay, report = next_arg(), next_arg(), next_arg(), next_arg(), next_arg()
  local entry = call('HGET', q.running, id)
  if is_owned(q, id, entry, fence) then
    call('HDEL', q.running, id)
    local job = decode(entry, STAMP)
    unmark(job, AWAITS_DATABASE + AWAITS_REDIS + AWAITS_RELAY)
    if follows == 'attempt' or follows == 'bury' then
      job.attempts, job.setbacks = job.attempts + 1, 0
      call('HINCRBY', q.meta, 'failed', 1)
    elseif follows == 'setback' then
      job.setbacks = job.setbacks + 1
    elseif follows == 'canary' then
      mark(job, FAILED_ON_CANARY)
    elseif AWAITS[follows] and q.layout > 1 then
      mark(job, AWAITS[follows])
    end
    if is_full then
      -- A step that a full Redis has refused stops the queue's claims on every runner.
      call('HINCRBY', q.meta, 'overshoot', follows == 'redis' and 2 * MAX_OVERSHOOT or #report)
    end
    if COUNTS_FOR_VERSION[follows] then
      call('HINCRBY', q.meta, 'failed:' .. struct.unpack('>I4', entry, FENCE + 1), 1)
    end
    if has(job, CANCELLED) and not has(job, COMMITTED) then
      withdraw(q, job)
    elseif follows == 'bury' then
      bury(q, job, report)
    else
      requeue(job, follows, tonumber(delay), report)
    end
  end
end
