-- The order of waiting jobs. A job's position is its rank, due time and sequence number. Its place
-- is the start of its member: in `waiting` just the position, and in `parked` its lane first.

-- A job's id spells the position at which it was first enqueued.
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

-- A key or lane as the start of a member. With its length in front, no longer one matches it.
local function with_length(label)
  return string.char(#label) .. label
end

-- Stores a waiting job. Most are found by their id alone, so only the others get an index entry.
local function put(q, set, place, job)
  if has(job, DETAILED) or place ~= first_position(job.id) then
    set_flag(job, DETAILED)
    call('HSET', q.details, 'place' .. job.id, place)
  end
  call('ZADD', set, 0, place .. encode(job))
end

-- Returns the waiting job with this id, with its `position`, `set` and `member`.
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

