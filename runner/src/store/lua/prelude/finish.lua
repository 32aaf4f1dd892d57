-- The one way in which a job stops waiting or running for good: `finish`, at the end of this file.

local FINISHED_FORMAT = 1
local KEPT_FINISHED, KEPT_FINISHED_HISTORY, KEPT_RESULT, KEPT_ERROR = 1000, 16 * 1024, 4096, 500

local CANCEL, PURGE = { state = 'cancelled' }, { state = 'purged' }

-- A job that has committed is blocked and not dead, because it still has effects to apply.
local function dead_or_blocked(job)
  return has(job, COMMITTED) and 'blocked' or 'dead'
end

-- Sends the result to a producer that waits for it. To the producer, a purge is a cancel.
local function notify_waiter(q, job, how)
  if has(job, AWAITED) then
    local state = how.state == 'purged' and 'cancelled' or how.state
    redis.pcall('PUBLISH', q.finished, job.id .. state .. ' ' .. (how.result or ''))
  end
end

-- Keeps a dead or blocked job whole, until an operator retries or purges it.
local function keep_for_operator(q, job, how)
  add_to_history(q, job, how.report)
  clear_flag(job, AWAITED + IN_DOUBT + CANCELLED + IN_QUEUE_LANE)
  local is_json, report = pcall(cjson.decode, how.report)
  local cause = is_json and type(report.error) == 'string' and sub(report.error, 1, KEPT_ERROR) or ''
  call('HSET', q.details, 'dead' .. job.id, encode(job), 'cause' .. job.id, cause)
  call('ZADD', q[how.state], now, job.id)
end

local function push_finished(q, entries)
  if call('LPUSH', q.finished, unpack(entries)) > KEPT_FINISHED then
    call('LTRIM', q.finished, 0, KEPT_FINISHED - 1)
  end
end

-- An entry of `finished` is this header, and then the job's entry as in `running`.
local function finished_header(state, history, result)
  return pack('>Bc1I6I4c0I4I4c0', FINISHED_FORMAT, sub(state, 1, 1), now, #history, history, #result,
    math.min(#result, KEPT_RESULT), sub(result, 1, KEPT_RESULT))
end

-- The header of a done job with no history and no result. Most are like that, so it is built once.
local bare_header

-- Lists a done or cancelled job among the latest finished ones.
local function list_as_finished(q, job, how, history)
  local result, header = how.result or '', nil
  if how.state == 'done' and history == '' and result == '' then
    bare_header = bare_header or finished_header('done', '', '')
    header = bare_header
  else
    header = finished_header(how.state, history, result)
  end
  local entries = how.batch or {}
  entries[#entries + 1] = header .. (job.entry or string.rep('\0', STAMP) .. encode(job))
  if not how.batch then
    push_finished(q, entries)
  end
end

-- Frees the job's key and lanes, tells its waiter, and keeps what its last state keeps. A waiting
-- job is taken out of its set here. For any other, the caller does that.
--
--   job         a decoded record. A waiting one has its `set` and `member`, and a done one its `entry`
--   how.state   'done', 'cancelled', 'dead', 'blocked', or 'purged' to keep nothing
--   how.result  a done job's
--   how.report  that of the last attempt
--   how.batch   a list that takes the entry for `finished`, if the caller pushes many at once
local function finish(q, job, how)
  if job.set then
    call('ZREM', job.set, job.member)
  end
  local is_plain = job.flags == 0 and job.key == '' and job.lane == ''
  if not is_plain then
    free_key(q, job)
    free_lanes(q, job)
    notify_waiter(q, job, how)
  end
  if how.state == 'dead' or how.state == 'blocked' then
    return keep_for_operator(q, job, how)
  end
  local history = ''
  if not is_plain and has(job, DETAILED) then
    history = sub(history_of(q, job.id), -KEPT_FINISHED_HISTORY)
    delete_details(q, job.id)
  end
  if how.state ~= 'purged' then
    list_as_finished(q, job, how, history .. (how.report or ''))
  end
end

