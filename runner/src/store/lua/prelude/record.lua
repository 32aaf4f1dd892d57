-- A job's record, which model/job.rs describes, and the details that are kept beside it.

local ID, POSITION, HEADER, FENCE, STAMP, TOKEN = 18, 12, 25, 7, 11, 6 -- lengths in bytes
local NORMAL_RANK = 127 -- that of priority 0. A lower rank runs first

-- A record's flags.
local SPILLED = 1 -- its body is large, and is kept in `details`
local AWAITED = 2 -- a producer waits for its result
local DETAILED = 4 -- it has fields in `details`, to be deleted with it
local IN_DOUBT = 8 -- its last attempt may have committed
local CANCELLED = 16 -- it was cancelled while it ran
local COMMITTED = 32 -- its SQL has committed, and some effects remain
local IN_QUEUE_LANE = 64 -- it was claimed under `concurrency = 1`
local FAILED_ON_CANARY = 128 -- so it runs on the active version from now on
-- The server whose outage ended its last attempt. These need format 2, and so layout 2.
local AWAITS_DATABASE, AWAITS_REDIS, AWAITS_RELAY = 256, 512, 1024

local INLINE_BODY, KEPT_HISTORY = 4096, 512 * 1024

local function has(job, flag)
  return bit.band(job.flags, flag) ~= 0
end

local function set_flag(job, flags)
  job.flags = bit.bor(job.flags, flags)
end

local function clear_flag(job, flags)
  job.flags = bit.band(job.flags, bit.bnot(flags))
end

-- What follows the id in a record with no flag, key or lane.
local PLAIN_HEADER = '^\1%z...%z%z'

-- Whether a record starts `skip` bytes into `bytes`.
local function is_record(bytes, skip)
  local format, _, _, _, _, key_len, lane_len = byte(bytes, skip + ID + 1, skip + HEADER)
  local least = lane_len and skip + HEADER + key_len + lane_len or math.huge
  if format == 2 and #bytes >= least + 4 then
    return #bytes >= least + 4 + struct.unpack('>I2', bytes, least + 3)
  end
  return format == 1 and #bytes >= least
end

local function decode(bytes, skip)
  local id, format, flags, attempts, transient_failures, key_len, lane_len, key =
    struct.unpack('>c18BBI2BBB', bytes, skip + 1)
  local lane, body = key + key_len, key + key_len + lane_len
  local job = {
    id = id, flags = flags, attempts = attempts, transient_failures = transient_failures,
    key = sub(bytes, key, lane - 1), lane = sub(bytes, lane, body - 1), fields = '',
  }
  if format == 2 then
    local more_flags, length, fields = struct.unpack('>I2I2', bytes, body)
    body = fields + length
    job.flags, job.fields = flags + more_flags * 256, sub(bytes, fields, body - 1)
  end
  job.body = sub(bytes, body)
  return job
end

-- Encodes a record in the oldest format that holds it. Flags and fields that no script knows are written back.
local function encode(job)
  local flags, format, extension = job.flags % 256, 1, ''
  if job.flags > flags or job.fields ~= '' then
    format, extension = 2, pack('>I2I2', (job.flags - flags) / 256, #job.fields) .. job.fields
  end
  return pack('>c18BBI2BBB', job.id, format, flags, job.attempts, job.transient_failures, #job.key, #job.lane)
    .. job.key .. job.lane .. extension .. job.body
end

local function new_job(q, id, key, lane, body)
  local job = {
    id = id, flags = 0, attempts = 0, transient_failures = 0, key = key, lane = lane, fields = '', body = body,
  }
  if #body > INLINE_BODY then
    call('HSET', q.details, 'body' .. id, body)
    job.body, job.flags = '', SPILLED + DETAILED
  end
  return job
end

-- Reserves `count` sequence numbers, and returns the one before the first.
local function sequence(q, count)
  return call('HINCRBY', q.meta, 'sequence', count) - count
end

local function new_id(due, number, rank, nonce)
  return pack('>I6I5B', due, number, rank) .. nonce
end

local function history_of(q, id)
  local found = call('HMGET', q.details, 'history' .. id, 'note' .. id)
  return (found[1] or '') .. (found[2] or '')
end

local function add_to_history(q, job, report)
  local earlier = call('HGET', q.details, 'history' .. job.id) or ''
  call('HSET', q.details, 'history' .. job.id, sub(earlier .. report, -KEPT_HISTORY))
  call('HDEL', q.details, 'note' .. job.id)
  set_flag(job, DETAILED)
end

-- A report, as model/report.rs encodes it, for an error that a script has found.
local function host_report(attempt, version, message)
  return string.format('{"attempt":%d,"version":%d,"at_ms":%.0f,"error":%s}\n',
    attempt, version, now, cjson.encode(message))
end

local function delete_details(q, id)
  call('HDEL', q.details, 'place' .. id, 'body' .. id, 'history' .. id, 'note' .. id,
    'steps' .. id, 'rest' .. id, 'dead' .. id, 'cause' .. id)
end

-- Reads the effect at an offset of what model/effects.rs encodes. Gives its verb, its fields and
-- the offset of the next.
local function read_effect(effects, at)
  local verb, count = struct.unpack('>c1I2', effects, at)
  local fields = {}
  at = at + 3
  for i = 1, count do
    local length, first = struct.unpack('>I4', effects, at)
    fields[i], at = sub(effects, first, first + length - 1), first + length
  end
  return verb, fields, at
end

