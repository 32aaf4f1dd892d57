-- How a job stops waiting or running: done, cancelled, dead or blocked.

local FINISHED_FORMAT = 1
local KEPT_FINISHED, KEPT_FINISHED_HISTORY, KEPT_RESULT, KEPT_CAUSE = 1000, 16 * 1024, 4096, 500

-- Frees the job's key, its lane and its hold on the queue.
local function release(q, job)
  if job.key ~= '' then
    call('ZREM', q.keyless, with_length(job.key) .. job.id)
    if call('HGET', q.holders, 'key' .. job.key) == job.id then
      call('HDEL', q.holders, 'key' .. job.key)
    end
  end
  if has(job, HOLDS_QUEUE) and call('HGET', q.holders, 'queue') == job.id then
    call('HDEL', q.holders, 'queue')
  end
  if job.lane ~= '' and job.set ~= q.parked then
    local holder = call('HGET', q.holders, 'lane' .. job.lane)
    local was_next = holder == OPEN and job.position and due_of(job.position) <= now
    if holder == job.id or was_next then
      open_lane(q, job.lane)
    end
  end
end

-- Tells a producer that waits. The state is 'done', 'dead', 'blocked' or 'cancelled'.
local function announce(q, job, state, result)
  if has(job, AWAITED) then
    redis.pcall('PUBLISH', q.finished, job.id .. state .. ' ' .. result)
  end
end

-- An entry of `finished` is this, and then the job's entry as in `running`.
local function epitaph(state, reports, result)
  return pack('>Bc1I6I4c0I4I4c0', FINISHED_FORMAT, state, now, #reports, reports, #result,
    math.min(#result, KEPT_RESULT), sub(result, 1, KEPT_RESULT))
end

local function remember(q, epitaphs)
  if call('LPUSH', q.finished, unpack(epitaphs)) > KEPT_FINISHED then
    call('LTRIM', q.finished, 0, KEPT_FINISHED - 1)
  end
end

-- Ends a job for good, and gives its history. It has already left its set.
local function discard(q, job, state, result)
  local reports = ''
  if has(job, DETAILED) then
    reports = sub(history(q, job.id), -KEPT_FINISHED_HISTORY)
    forget_details(q, job.id)
  end
  release(q, job)
  announce(q, job, state, result)
  return reports
end

local function withdraw(q, job)
  if job.set then
    call('ZREM', job.set, job.member)
  end
  local reports = discard(q, job, 'cancelled', '')
  remember(q, { epitaph('c', reports, '') .. string.rep('\0', STAMP) .. encode(job) })
end

-- A job that has committed is blocked, not dead: it still has effects to apply.
local function state_at_rest(job)
  return has(job, COMMITTED) and 'blocked' or 'dead'
end

-- Keeps the job, however long it takes, until an operator retries or purges it.
local function bury(q, job, report)
  local state = state_at_rest(job)
  add_to_history(q, job, report)
  release(q, job)
  announce(q, job, state, '')
  unmark(job, AWAITED + IN_DOUBT + CANCELLED + HOLDS_QUEUE)
  local readable, last = pcall(cjson.decode, report)
  local cause = readable and type(last.error) == 'string' and sub(last.error, 1, KEPT_CAUSE) or ''
  call('HSET', q.details, 'dead' .. job.id, encode(job), 'cause' .. job.id, cause)
  call('ZADD', q[state], now, job.id)
end

-- A damaged record cannot say which lane waits for it, so every lane that might is opened again.
local function reopen_lanes(q, bytes)
  local scan = '0'
  for _ = 1, 20 do
    local found = call('HSCAN', q.holders, scan, 'MATCH', 'lane*', 'COUNT', 500)
    for i = 1, #found[2], 2 do
      if string.find(bytes, found[2][i + 1], 1, true) then
        open_lane(q, sub(found[2][i], #'lane' + 1))
      end
    end
    scan = found[1]
    if scan == '0' then
      return
    end
  end
end

-- Makes a dead letter of bytes that are no record. Its body is those bytes, marked as unreadable.
local function quarantine(q, bytes, id)
  id = id or new_id(now, sequence(q, 1) + 1, NORMAL_RANK, sub(redis.sha1hex(bytes), 1, 6))
  local message = 'the stored record is damaged'
  bury(q, new_job(q, id, '', '', '\255' .. bytes), host_report(0, 0, message))
  reopen_lanes(q, bytes .. id)
end

-- Whether the running job's entry carries this fence. A damaged entry is quarantined.
local function is_owned(q, id, entry, fence)
  if entry and not is_record(entry, STAMP) then
    call('HDEL', q.running, id)
    quarantine(q, entry, id)
    return false
  end
  return entry and sub(entry, 1, #fence) == fence
end

