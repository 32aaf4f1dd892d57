-- Jobs that run one after another, without a claim for each.
--
-- With a job that holds a lane, a claim also returns copies of the jobs that are next in line. They
-- stay where they are, and nothing marks them. The ack of each job then hands its lanes and its place
-- in the lease over to the next, if a claim would take that one at this moment.
--
-- A copy has the form of a member of `waiting`. Its origin is what a handover needs besides: the
-- claim's token and the deployment's revision, and for a source's item the source.

local ORIGIN = '>c6I2c0I2c0I2c0I4'

local function encode_origin(token, revision, source)
  local kind, key, body = unpack(source or { '', '', '' })
  return pack(ORIGIN, token, #revision, revision, #kind, kind, #key, key, #body)
end

-- The end of a range of members that start with `prefix` and a due time that has come.
local function until_now(prefix)
  return '(' .. prefix .. pack('>I6', now + 1)
end

local function next_in_lane(q, lane, most)
  local prefix = with_length(lane)
  local members = call('ZRANGEBYLEX', q.parked, '[' .. prefix, until_now(prefix), 'LIMIT', 0, most)
  for i, member in ipairs(members) do
    members[i] = unparked(lane, member)
  end
  return members
end

local function next_of_rank(q, rank, most)
  local prefix = string.char(rank)
  return call('ZRANGEBYLEX', q.waiting, '[' .. prefix, until_now(prefix), 'LIMIT', 0, most)
end

-- Stops at an item that is too large to be kept inside a record.
local function next_in_source(q, token, source, most)
  local kind, key, body = unpack(source)
  local payloads, times = peek(kind, key, most)
  local members, number = {}, #payloads > 0 and sequence(q, #payloads)
  for i, payload in ipairs(payloads) do
    if #body + #payload > INLINE_BODY then
      break
    end
    local id = new_id(times[i] or now, number + i, NORMAL_RANK, token)
    members[i] = first_position(id) .. encode(new_job(q, id, '', '', body .. payload))
  end
  return members
end

-- The member of `waiting` that a claim would look at first.
local function first_due(q)
  local from = '-'
  while true do
    local member = call('ZRANGEBYLEX', q.waiting, from, '+', 'LIMIT', 0, 1)[1]
    if not member or not is_record(member, POSITION) or due_of(member) <= now then
      return member
    elseif byte(member) == 255 then
      return nil
    end
    from = '[' .. string.char(byte(member) + 1)
  end
end

-- Removes a source's first item if it is this one, and no job of a higher priority is due.
local function remove_item(q, kind, key, payload)
  local rival = first_due(q)
  if rival and (byte(rival) or 0) < NORMAL_RANK then
    return false
  end
  local ok, payloads = pcall(peek, kind, key, 1)
  return ok and payloads[1] == payload and pcall(drain, kind, key, 1)
end

local paused, current_revision

-- Takes a prefetched job, once `finish` has freed the lanes of the job `before` it. Returns the job and
-- the token of its lease; or nothing, if it is no longer the one to start.
local function hand_over(q, before, origin, member)
  local token, revision, kind, key, body_start = struct.unpack(ORIGIN, origin)
  if current_revision == nil then
    paused, current_revision = unpack(call('HMGET', q.meta, 'paused', 'revision'))
  end
  if paused or revision ~= current_revision or call('HEXISTS', q.holders, 'batch' .. token) == 0 then
    return
  end
  local job, is_taken = decode(member, POSITION), false
  local in_queue_lane = has(before, IN_QUEUE_LANE)
  if kind ~= '' then
    is_taken = remove_item(q, kind, key, sub(job.body, body_start + 1))
  elseif not in_queue_lane or first_due(q) == member then
    -- A lane's job is there only if `finish` has just found it to be the lane's first.
    is_taken = call('ZREM', q.waiting, member) == 1
  end
  if is_taken then
    set_flag(job, in_queue_lane and IN_QUEUE_LANE or 0)
    hold_lanes(q, job)
    return job, token
  end
end
