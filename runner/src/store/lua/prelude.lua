-- Comes before every script: the clock, the record, and the moves that transitions share.
-- keys.rs says what each key holds. Numbers stay below 2^53, where Lua's are exact.

local ID, POSITION, HEADER, FENCE, STAMP = 18, 12, 25, 7, 11 -- lengths in bytes
local FORMAT, NORMAL_RANK = 1, 127
local SPILLED, AWAITED, DETAILED, IN_DOUBT, CANCELLED, UNFINISHED = 1, 2, 4, 8, 16, 32
local HOLDS_QUEUE, FAILED_ON_CANARY = 64, 128

local INLINE_BODY = 4096
local KEPT_DEAD, KEPT_FINISHED, KEPT_CAUSE = 100000, 1000, 500
local KEPT_HISTORY, KEPT_FINISHED_HISTORY, KEPT_RESULT = 512 * 1024, 16 * 1024, 4096

local call, sub, byte, find, pack = redis.call, string.sub, string.byte, string.find, struct.pack

local time = call('TIME')
local now_us = time[1] * 1000000 + time[2]
local now = math.floor(now_us / 1000)

-- Rounds up, so that nothing is early.
local function after(ms)
  return ms == 0 and now or now + 1 + ms
end

local QUEUE_KEYS = 10 -- the last is only declared

-- The nth queue in KEYS.
local function queue(n)
  local q = {}
  q.waiting, q.parked, q.running, q.leases, q.holders, q.details, q.dead, q.finished, q.meta =
    unpack(KEYS, (n - 1) * QUEUE_KEYS + 1, n * QUEUE_KEYS)
  return q
end

local cursor = 0

local function next_arg()
  cursor = cursor + 1
  return ARGV[cursor]
end

local function more_args()
  return cursor < #ARGV
end

-- A full Redis refuses a script only at its first write, and only if that can use memory.
-- Scripts that drain a queue start with one that cannot.
local function proceed_when_full(q)
  call('ZREM', q.leases, '')
end

---------------------------------------------------------------------------------------- records

local function has(job, mark)
  return bit.band(job.marks, mark) ~= 0
end

local function mark(job, marks)
  job.marks = bit.bor(job.marks, marks)
end

local function unmark(job, marks)
  job.marks = bit.band(job.marks, bit.bnot(marks))
end

-- What follows the id in a record with no mark, key or lane.
local PLAIN_HEADER = '^\1%z...%z%z'

-- Whether a record starts `skip` bytes into `bytes`.
local function is_record(bytes, skip)
  local format, _, _, _, _, key_len, lane_len = byte(bytes, skip + ID + 1, skip + HEADER)
  return format == FORMAT and lane_len ~= nil and #bytes >= skip + HEADER + key_len + lane_len
end

local function decode(bytes, skip)
  local id, _, marks, attempts, setbacks, key_len, lane_len, key =
    struct.unpack('>c18BBI2BBB', bytes, skip + 1)
  local lane, body = key + key_len, key + key_len + lane_len
  return {
    id = id, marks = marks, attempts = attempts, setbacks = setbacks,
    key = sub(bytes, key, lane - 1), lane = sub(bytes, lane, body - 1), body = sub(bytes, body),
  }
end

local function encode(job)
  return pack('>c18BBI2BBB', job.id, FORMAT, job.marks, job.attempts, job.setbacks, #job.key, #job.lane)
    .. job.key .. job.lane .. job.body
end

local function new_job(q, id, key, lane, body)
  local job = { id = id, marks = 0, attempts = 0, setbacks = 0, key = key, lane = lane, body = body }
  if #body > INLINE_BODY then
    call('HSET', q.details, 'body' .. id, body)
    job.body, job.marks = '', SPILLED + DETAILED
  end
  return job
end

-- Reserves `count` sequence numbers, and gives the one before the first.
local function sequence(q, count)
  return call('HINCRBY', q.meta, 'sequence', count) - count
end

local function new_id(due, number, rank, nonce)
  return pack('>I6I5B', due, number, rank) .. nonce
end

local function history(q, id)
  local found = call('HMGET', q.details, 'history' .. id, 'note' .. id)
  return (found[1] or '') .. (found[2] or '')
end

local function add_to_history(q, job, report)
  local earlier = call('HGET', q.details, 'history' .. job.id) or ''
  call('HSET', q.details, 'history' .. job.id, sub(earlier .. report, -KEPT_HISTORY))
  call('HDEL', q.details, 'note' .. job.id)
  mark(job, DETAILED)
end

local function forget_details(q, id)
  call('HDEL', q.details, 'place' .. id, 'body' .. id, 'history' .. id, 'note' .. id,
    'steps' .. id, 'rest' .. id, 'dead' .. id, 'cause' .. id)
end

--------------------------------------------------------------------------------------- the line

local function first_position(id)
  return sub(id, 12, 12) .. sub(id, 1, 11)
end

local function new_position(q, id, due)
  return pack('>BI6I5', byte(id, 12), due, sequence(q, 1) + 1)
end

local function due_of(position)
  return (struct.unpack('>I6', position, 2))
end

local function first_with(set, prefix)
  local member = call('ZRANGEBYLEX', set, '[' .. prefix, '+', 'LIMIT', 0, 1)[1]
  return member and sub(member, 1, #prefix) == prefix and member
end

-- Only a job that is not where its id says needs a note of its place.
local function put(q, set, place, job)
  if has(job, DETAILED) or place ~= first_position(job.id) then
    mark(job, DETAILED)
    call('HSET', q.details, 'place' .. job.id, place)
  end
  call('ZADD', set, 0, place .. encode(job))
end

-- The waiting job with this id, with its position and where it is stored.
local function find_waiting(q, id)
  local place = call('HGET', q.details, 'place' .. id) or first_position(id)
  local set = #place == POSITION and q.waiting or q.parked
  local member = first_with(set, place .. id)
  if member and is_record(member, #place) then
    local job = decode(member, #place)
    job.set, job.member, job.position = set, member, sub(place, -POSITION)
    return job
  end
end

------------------------------------------------------------------------------------------ lanes
-- A lane's entry in `holders` is its holder's id, or OPEN while its next job is in `waiting`.
-- Other due jobs of the lane are parked, so that claims never wade through them.

local OPEN = ''

local function lane_prefix(lane)
  return string.char(#lane) .. lane
end

-- A lane is in the order of due time and arrival, whatever its jobs' priorities.
local function park(q, position, job)
  put(q, q.parked, lane_prefix(job.lane) .. sub(position, 2) .. position, job)
end

local function open_lane(q, lane)
  local prefix = lane_prefix(lane)
  local member = first_with(q.parked, prefix)
  if member then
    call('ZREM', q.parked, member)
    member = sub(member, #prefix + POSITION)
    call('ZADD', q.waiting, 0, member)
    call('HSET', q.details, 'place' .. sub(member, POSITION + 1, POSITION + ID), sub(member, 1, POSITION))
    call('HSET', q.holders, 'lane' .. lane, OPEN)
  else
    call('HDEL', q.holders, 'lane' .. lane)
  end
end

-- Lines up a job that holds no lane yet.
local function line_up(q, position, job)
  local behind_another = job.lane ~= '' and due_of(position) <= now
    and call('HSETNX', q.holders, 'lane' .. job.lane, OPEN) == 0
  if behind_another then
    park(q, position, job)
  else
    put(q, q.waiting, position, job)
  end
end

---------------------------------------------------------------------------------------- endings

local function release(q, job)
  if job.key ~= '' and call('HGET', q.holders, 'key' .. job.key) == job.id then
    call('HDEL', q.holders, 'key' .. job.key)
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

-- Tells a producer that waits. The state is 'done', 'dead' or 'cancelled'.
local function announce(q, job, state, result)
  if has(job, AWAITED) then
    redis.pcall('PUBLISH', q.finished, job.id .. state .. ' ' .. result)
  end
end

-- An entry of `finished` is this, and then the job's entry as in `running`.
local function epitaph(state, reports, result)
  return pack('>Bc1I6I4c0I4I4c0', FORMAT, state, now, #reports, reports, #result,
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

local function forget_dead(q, id)
  call('ZREM', q.dead, id)
  forget_details(q, id)
end

local function bury(q, job, report)
  add_to_history(q, job, report)
  release(q, job)
  announce(q, job, 'dead', '')
  unmark(job, AWAITED + IN_DOUBT + CANCELLED + HOLDS_QUEUE)
  local readable, last = pcall(cjson.decode, report)
  local cause = readable and type(last.error) == 'string' and sub(last.error, 1, KEPT_CAUSE) or ''
  call('HSET', q.details, 'dead' .. job.id, encode(job), 'cause' .. job.id, cause)
  call('ZADD', q.dead, now, job.id)
  if call('ZCARD', q.dead) > KEPT_DEAD then
    forget_dead(q, call('ZRANGE', q.dead, 0, 0)[1])
  end
end

local function host_report(attempt, version, message)
  return string.format('{"attempt":%d,"version":%d,"at_ms":%.0f,"error":%s}\n',
    attempt, version, now, cjson.encode(message))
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
  local message = 'the stored record is damaged, or was written by a newer version of duly'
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

local function update_running(q, entry, job)
  call('HSET', q.running, job.id, sub(entry, 1, STAMP) .. encode(job))
end

--------------------------------------------------------------------------------------- arrivals

local function waiting_with_key(q, key)
  local id = call('HGET', q.holders, 'key' .. key)
  return id and find_waiting(q, id)
end

-- Adds a job, given the fields of NewJob::fields. `identify(due)` gives its id and position.
-- Returns 'queued', 'replaced' or 'duplicate', and the id of the job that now waits.
local function admit(q, identify, marks, due, key, on_duplicate, lane, body)
  local rival = key ~= '' and waiting_with_key(q, key)
  if rival and on_duplicate == 'drop' then
    return 'duplicate', rival.id
  end
  local ms = tonumber(sub(due, 2))
  local id, position = identify(sub(due, 1, 1) == '+' and after(ms) or ms)
  if rival then
    withdraw(q, rival)
  end
  if key ~= '' then
    call('HSET', q.holders, 'key' .. key, id)
  end
  local job = new_job(q, id, key, lane, body)
  mark(job, marks)
  line_up(q, position, job)
  return rival and 'replaced' or 'queued', id
end

local function admit_from_source(q, due, nonce, body)
  local id = new_id(due, sequence(q, 1) + 1, NORMAL_RANK, nonce)
  put(q, q.waiting, first_position(id), new_job(q, id, '', '', body))
end

