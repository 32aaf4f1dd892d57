-- Lanes. A job holds its lanes from its first claim until it finishes, and no other job of those
-- lanes starts meanwhile. A lane's field in `holders` is its holder's id, or NEXT_IS_WAITING
-- between two holders. Its other due jobs are parked, so that claims need not step over them.
--
-- With `concurrency = 1` every job is also in the queue's own lane. Nothing is parked behind that
-- one, because claims take no job at all while it is held. So priorities still order its jobs.

local NEXT_IS_WAITING = ''
local QUEUE_LANE = '' -- no job can name this lane

local function lane_field(lane)
  return lane == QUEUE_LANE and 'queue' or 'lane' .. lane
end

local function lane_holder(q, lane)
  return call('HGET', q.holders, lane_field(lane))
end

local function lanes_of(job)
  local lanes = { job.lane ~= '' and job.lane or nil }
  lanes[#lanes + 1] = has(job, IN_QUEUE_LANE) and QUEUE_LANE or nil
  return lanes
end

-- Parked jobs are in the order of due time and arrival, whatever their priorities.
local function park(q, position, job)
  put(q, q.parked, with_length(job.lane) .. sub(position, 2) .. position, job)
end

-- What follows the lane, the due time and the sequence number is the job's member of `waiting`.
local function unparked(lane, member)
  return sub(member, 1 + #lane + POSITION)
end

-- Moves the lane's first parked job to `waiting`, or deletes the lane if it has none.
local function advance_lane(q, lane)
  local member = lane ~= QUEUE_LANE and first_with(q.parked, with_length(lane))
  if member then
    call('ZREM', q.parked, member)
    member = unparked(lane, member)
    call('ZADD', q.waiting, 0, member)
    call('HSET', q.details, 'place' .. sub(member, POSITION + 1, POSITION + ID), sub(member, 1, POSITION))
    call('HSET', q.holders, lane_field(lane), NEXT_IS_WAITING)
  else
    call('HDEL', q.holders, lane_field(lane))
  end
end

local function hold_lanes(q, job)
  for _, lane in ipairs(lanes_of(job)) do
    call('HSET', q.holders, lane_field(lane), job.id)
  end
end

-- Advances each lane that the job holds, or in which it was next.
local function free_lanes(q, job)
  local is_due = job.set == q.waiting and due_of(job.position) <= now
  for _, lane in ipairs(lanes_of(job)) do
    local holder = lane_holder(q, lane)
    if holder == job.id or holder == NEXT_IS_WAITING and is_due then
      advance_lane(q, lane)
    end
  end
end

-- Makes a job wait that holds no lane yet. If it is due and its lane is in use, it is parked.
local function schedule(q, position, job)
  local behind_another = job.lane ~= '' and due_of(position) <= now
    and call('HSETNX', q.holders, lane_field(job.lane), NEXT_IS_WAITING) == 0
  if behind_another then
    park(q, position, job)
  else
    put(q, q.waiting, position, job)
  end
end

