-- Comes before the scripts that change the index of dead letters. keys.rs describes its three keys,
-- which follow the queue's in KEYS.
--
-- The index always covers the oldest dead letters, and no others. A group's id comes from the runner,
-- so a letter is added some time after it has died.

local index, indexed, groups = unpack(KEYS, QUEUE_KEYS + 1)
local GROUP = 6 -- bytes of a group's id

local function member_by_key(job)
  return 'k' .. with_length(job.key) .. job.id
end

local function resize(group, by)
  local size = (tonumber(call('ZSCORE', groups, group)) or 0) + by
  if size > 0 then
    call('ZADD', groups, size, group)
  else
    call('ZREM', groups, group)
  end
end

local function add_to_index(job, group, died)
  local place = group .. pack('>I6', died)
  call('HSET', indexed, job.id, place)
  call('ZADD', index, 0, 'g' .. place .. job.id)
  resize(group, 1)
  if job.key ~= '' then
    call('ZADD', index, 0, member_by_key(job))
  end
end

local function remove_from_index(job)
  local place = call('HGET', indexed, job.id)
  if place then
    call('HDEL', indexed, job.id)
    call('ZREM', index, 'g' .. place .. job.id, member_by_key(job))
    resize(sub(place, 1, GROUP), -1)
  end
end

