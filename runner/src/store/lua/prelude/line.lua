-- Waiting jobs: their places in line, their keys and their lanes.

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

-- A key or lane as the start of a member, which no longer one can match.
local function with_length(label)
  return string.char(#label) .. label
end

-- Notes a waiting job whose key another holds, so that a search still finds it.
local function note_keyless(q, job)
  call('ZADD', q.keyless, 0, with_length(job.key) .. job.id)
end

-- For a job that waits again. One that has committed is past being replaced or cancelled by its key.
local function retake_key(q, job)
  if job.key == '' then
    return
  elseif not has(job, COMMITTED) then
    call('HSETNX', q.holders, 'key' .. job.key, job.id)
  end
  if q.layout > 1 and call('HGET', q.holders, 'key' .. job.key) ~= job.id then
    note_keyless(q, job)
  end
end

-- A lane's entry in `holders` is its holder's id, or OPEN while its next job is in `waiting`.
-- Other due jobs of the lane are parked, so that claims never wade through them.
local OPEN = ''

-- A lane is in the order of due time and arrival, whatever its jobs' priorities.
local function park(q, position, job)
  put(q, q.parked, with_length(job.lane) .. sub(position, 2) .. position, job)
end

local function open_lane(q, lane)
  local prefix = with_length(lane)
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

