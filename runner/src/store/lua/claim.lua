-- Waiting -> running, source -> running, and running -> running (in doubt) when a lease has run out.
--
-- KEYS   the queue, then each source's key
-- ARGV   see the bindings below; then for each source its kind and the start of its jobs' bodies
-- Reply  'stale' if the handler has changed, else {fence, now in ms, microseconds until there may
--        be more to claim or -1, entries as in `running`, {index, due time} for those that were
--        not due when their ids say, what holds claims back: 'redis-full', 'max-waiting' or '',
--        {index, origin, copies} for those that others are next in line behind}
--
-- Repeating it with the same token gives the same batch. When it finds nothing it writes nothing,
-- because its reads arm the wake-ups, and a write would wake every runner.

local q = queue(1)
local revision = next_arg()
local token = next_arg() -- names the lease, and is the nonce of new ids
local slots = tonumber(next_arg()) -- how many more jobs the runner can start
local half_lease = tonumber(next_arg())
local version = tonumber(next_arg()) -- 0 if this runner cannot run the handler
local canary, canary_percent = tonumber(next_arg()), tonumber(next_arg())
local concurrency = tonumber(next_arg()) -- 0 for no limit
local interval_us = tonumber(next_arg()) -- between starts; 0 for no limit
local backlog_limit = tonumber(next_arg()) -- sources are read only while the queue keeps fewer jobs
local prefetch = tonumber(next_arg()) -- the most jobs to copy from behind each one
local token_number = struct.unpack('>I4', token)

local MAX_SKIPPED = 1000 -- jobs parked or quarantined in one call
local MAX_BYTES = 4 * 1024 * 1024 -- taken from sources in one call
local MAX_PREFETCHED = 1024 -- in one call
local SOURCE_STEP = 32
local RATE_SLACK_US = 100000
local RUNNING_WHILE_FULL = 8 -- each may add up to `max-staged` to a Redis that is full already
local WHILE_HELD = 250 -- ms between claims, since no key changes when a limit no longer holds

local current, paused, last_fence, rate_clock, overshoot =
  unpack(call('HMGET', q.meta, 'revision', 'paused', 'fence', 'rate-clock', 'overshoot'))

local repeated, earlier_fence = leased_entries(q, token)
if earlier_fence then
  call('ZADD', q.leases, now + half_lease, token)
  return { (struct.unpack('>I7', earlier_fence)), now, 0, repeated, {}, '', {} }
end
if (current or '') ~= revision then
  return 'stale'
end

local is_full = proceed_when_full(q)
local fence = math.max((tonumber(last_fence) or 0) + 1, now_us)
local stamp = pack('>I7I4', fence, version)
local ids, entries, fields, dues, count = {}, {}, {}, {}, 0
local ordered = {} -- the jobs that hold a lane, each with its `index` and its `source`
local wake_us, held = math.huge, ''

local function wake_at(ms)
  wake_us = math.min(wake_us, ms * 1000)
end

local function take(id, entry)
  count, slots = count + 1, slots - 1
  ids[count], entries[count], fields[2 * count - 1], fields[2 * count] = id, entry, id, entry
end

local function take_job(job, position, source)
  if position and position ~= first_position(job.id) then
    dues[#dues + 1] = { count, due_of(position) }
  end
  if concurrency == 1 then
    set_flag(job, IN_QUEUE_LANE)
  end
  hold_lanes(q, job)
  -- Nothing follows a retry. Otherwise a job that kills its runner could use up the attempts of the
  -- one before it.
  if (concurrency == 1 or job.lane ~= '') and job.attempts == 0 then
    job.index, job.source, ordered[#ordered + 1] = count, source, job
  end
  -- Steps of 37 visit all of 0 to 99, from a start that is as good as random.
  local drawn = (token_number + count * 37) % 100 < canary_percent
  if drawn and not has(job, FAILED_ON_CANARY + COMMITTED) then
    take(job.id, pack('>I7I4', fence, canary) .. encode(job))
  else
    take(job.id, stamp .. encode(job))
  end
end

-- A lease runs out in two halves. The second starts only when a claim sees that the first has
-- ended, so after an outage of Redis the owner has time to renew. It is marked by a score in .5.
local function take_over_expired()
  for _ = 1, 64 do
    local lease, deadline = unpack(call('ZRANGE', q.leases, 0, 0, 'WITHSCORES'))
    deadline = tonumber(deadline)
    if not lease or deadline > now then
      return lease and wake_at(math.ceil(deadline))
    elseif deadline % 1 == 0 then
      call('ZADD', q.leases, now + half_lease + 0.5, lease)
    else
      for _, entry in ipairs((leased_entries(q, lease))) do
        if slots == 0 then
          return wake_at(now)
        end
        local job = decode(entry, STAMP)
        set_flag(job, IN_DOUBT)
        take(job.id, sub(stamp, 1, FENCE) .. sub(entry, FENCE + 1, STAMP) .. encode(job))
      end
      delete_lease(q, lease)
    end
  end
  wake_at(now)
end

-- A full Redis is drained, unless the queue's jobs have shown that they only fill it further.
local function apply_memory_limit()
  if is_full then
    held = (tonumber(overshoot) or 0) > MAX_OVERSHOOT and 'redis-full' or ''
    local most = held == '' and math.max(0, RUNNING_WHILE_FULL - call('HLEN', q.running)) or 0
    if most == 0 then
      wake_at(now + WHILE_HELD)
    end
    slots = math.min(slots, most)
  elseif overshoot then
    call('HDEL', q.meta, 'overshoot')
  end
end

local function apply_limits()
  apply_memory_limit()
  if paused or version == 0 then
    slots = 0
  end
  if slots > 0 and concurrency > 0 then
    slots = math.max(0, math.min(slots, concurrency - call('HLEN', q.running)))
  end
  if slots > 0 and interval_us > 0 then
    -- A late claim catches up with the clock, but idle time earns no burst.
    rate_clock = math.min(tonumber(rate_clock) or 0, now_us + interval_us)
    if rate_clock < now_us - RATE_SLACK_US then
      rate_clock = now_us
    end
    slots = math.max(0, math.min(slots, math.floor((now_us - rate_clock) / interval_us) + 1))
    if slots == 0 then
      wake_at(rate_clock / 1000)
    end
  end
end

-- While the holder of the queue's own lane waits for its retry, no other job is taken.
local function take_queue_holder()
  local id = slots > 0 and concurrency == 1 and lane_holder(q, QUEUE_LANE)
  local job = id and find_waiting(q, id)
  if job and due_of(job.position) <= now then
    call('ZREM', job.set, job.member)
    take_job(job, job.position)
  elseif job then
    wake_at(due_of(job.position))
    slots = 0
  end
end

-- Returns whether the member became a running job.
local function take_member(member)
  if concurrency ~= 1 and canary_percent == 0 and find(member, PLAIN_HEADER, POSITION + ID + 1) then
    take(sub(member, POSITION + 1, POSITION + ID), stamp .. sub(member, POSITION + 1))
    return true
  elseif not is_record(member, POSITION) then
    quarantine(q, member)
    return false
  end
  local job = decode(member, POSITION)
  local holder = job.lane ~= '' and lane_holder(q, job.lane)
  if holder and holder ~= NEXT_IS_WAITING and holder ~= job.id then
    park(q, sub(member, 1, POSITION), job)
    return false
  end
  take_job(job, sub(member, 1, POSITION))
  return true
end

-- Takes due jobs whose rank is from `first` to `last`.
local function take_waiting(first, last)
  local from, skipped = first == 0 and '-' or '[' .. string.char(first), 0
  while slots > 0 do
    local head = call('ZRANGEBYLEX', q.waiting, from, '+', 'LIMIT', 0, 1)[1]
    local rank = head and (byte(head) or 0)
    if not head or rank > last then
      return
    elseif skipped >= MAX_SKIPPED then
      -- Nothing of a lower priority may overtake the jobs that are still to be looked at.
      slots = 0
    elseif is_record(head, POSITION) and due_of(head) > now then
      wake_at(due_of(head))
      if rank == last then
        return
      end
      from = '[' .. string.char(rank + 1)
    else
      local members = { head }
      if slots > 1 and is_record(head, POSITION) then
        members = call('ZRANGEBYLEX', q.waiting, from, pack('>c1BI6', '(', rank, now + 1), 'LIMIT', 0, slots)
      end
      call('ZREMRANGEBYLEX', q.waiting, from, '[' .. members[#members])
      for i = 1, #members do
        if not take_member(members[i]) then
          skipped = skipped + 1
        end
      end
    end
  end
  wake_at(now)
end

local function take_from_source(n)
  local key, kind, body = KEYS[QUEUE_KEYS + n], ARGV[cursor + 2 * n - 1], ARGV[cursor + 2 * n]
  local source, bytes = { kind, key, body }, 0
  while slots > 0 and bytes < MAX_BYTES do
    local most = math.min(slots, SOURCE_STEP)
    -- A key of the wrong type stops nothing else. `status` reports it.
    local ok, payloads, times, next_due = pcall(drain, kind, key, most)
    wake_at(next_due or math.huge)
    if not ok or #payloads == 0 then
      return
    end
    local number = sequence(q, #payloads)
    for i, payload in ipairs(payloads) do
      local id = new_id(times[i] or now, number + i, NORMAL_RANK, token)
      take_job(new_job(q, id, '', '', body .. payload), nil, source)
      bytes = bytes + #payload
    end
    if #payloads < most then
      return
    end
  end
  slots = 0
  wake_at(now)
end

-- A source's items have priority 0. They and the waiting jobs of that priority take turns at going first.
local function take_with_sources(sources)
  take_waiting(0, NORMAL_RANK - 1)
  for i = 0, sources do
    local n = (token_number + i) % (sources + 1)
    if n == 0 then
      take_waiting(NORMAL_RANK, NORMAL_RANK)
    else
      take_from_source(n)
    end
  end
  take_waiting(NORMAL_RANK + 1, 255)
end

local function next_behind(job, most)
  local rank = byte(first_position(job.id))
  if concurrency ~= 1 then
    -- While other jobs are due, they get the slot next. One of them may even be earlier in this lane.
    return slots > 0 and next_in_lane(q, job.lane, most)
  elseif job.source then
    return not has(job, SPILLED) and next_in_source(q, token, job.source, math.min(most, SOURCE_STEP))
  end
  -- A handover cannot tell whether a source has an item, which would go before a lower priority.
  return (#KEYS == QUEUE_KEYS or rank <= NORMAL_RANK) and next_of_rank(q, rank, most)
end

-- A rate limit, a canary and a full Redis each need a claim for every job.
local function prefetch_all()
  local found, most = {}, math.min(prefetch, math.floor(MAX_PREFETCHED / #ordered))
  if most > 0 and interval_us == 0 and canary_percent == 0 and not is_full then
    for _, job in ipairs(ordered) do
      local members = next_behind(job, most)
      if members and #members > 0 then
        found[#found + 1] = { job.index, encode_origin(token, revision, job.source), members }
      end
    end
  end
  return found
end

take_over_expired()
apply_limits()
local taken_over, sources = count, #KEYS - QUEUE_KEYS
take_queue_holder()
if slots > 0 and sources > 0 and count_kept(q) >= backlog_limit then
  held, sources = 'max-waiting', 0
  wake_at(now + WHILE_HELD)
end
if slots > 0 and sources > 0 then
  take_with_sources(sources)
elseif slots > 0 then
  take_waiting(0, 255)
end

if count > 0 then
  -- Redis keeps a small hash as a list, which is slow to search. One long value makes it a hash table.
  call('HSET', q.running, '', string.rep(' ', 100), unpack(fields))
  call('HDEL', q.running, '')
  call('HSET', q.holders, 'batch' .. token, sub(stamp, 1, FENCE) .. table.concat(ids))
  call('ZADD', q.leases, now + half_lease, token)
  call('HSET', q.meta, 'fence', fence)
  if interval_us > 0 and count > taken_over then
    call('HSET', q.meta, 'rate-clock', rate_clock + (count - taken_over) * interval_us)
  end
  wake_at(now + half_lease)
end
local wait_us = wake_us < 2 ^ 53 and math.max(0, math.ceil(wake_us - now_us)) or -1
return { fence, now, wait_us, entries, dues, held, prefetch_all() }
