-- Waiting -> running, source -> running, and running -> running (in doubt) when a lease has run out.
--
-- KEYS   the queue, then each source's key
-- ARGV   see the bindings below; then for each source its kind and the start of its jobs' bodies
-- Reply  'stale' if the handler has changed, else {fence, now in ms, microseconds until there may
--        be more to claim or -1, entries as in `running`, {index, due time} for those that were
--        not due when their ids say, what holds claims back: 'redis-full', 'max-waiting' or ''}
--
-- Repeating it with the same token gives the same batch. When it finds nothing it writes nothing,
-- for its reads arm the wake-ups, and a write would wake every runner.

local q = queue(1)
local revision = next_arg()
local token = next_arg() -- names the lease, and is the nonce of new ids
local room = tonumber(next_arg())
local half_lease = tonumber(next_arg())
local version = tonumber(next_arg()) -- 0 if this runner cannot run the handler
local canary, canary_percent = tonumber(next_arg()), tonumber(next_arg())
local concurrency = tonumber(next_arg()) -- 0 for no limit
local interval_us = tonumber(next_arg()) -- between starts; 0 for no limit
local capacity = tonumber(next_arg()) -- sources are read only while the queue keeps fewer jobs
local token_number = struct.unpack('>I4', token)

local MAX_SKIPPED = 1000 -- jobs parked or quarantined in one call
local MAX_BYTES = 4 * 1024 * 1024 -- taken from sources in one call
local SOURCE_STEP = 32
local RATE_SLACK_US = 100000
local RUNNING_WHILE_FULL = 8 -- each may add up to `max-staged` to a Redis that is full already
local WHILE_HELD = 250 -- ms between claims, since no key's change tells that there is room again

local current, paused, last_fence, rate_clock, overshoot =
  unpack(call('HMGET', q.meta, 'revision', 'paused', 'fence', 'rate-clock', 'overshoot'))

-- The entries of a batch that still carry its fence.
local function batch_of(lease)
  local batch = call('HGET', q.holders, 'batch' .. lease)
  local entries = {}
  for at = FENCE + 1, #(batch or ''), ID do
    local id = sub(batch, at, at + ID - 1)
    local entry = call('HGET', q.running, id)
    if is_owned(q, id, entry, sub(batch, 1, FENCE)) then
      entries[#entries + 1] = entry
    end
  end
  return entries, batch
end

local repeated, batch = batch_of(token)
if batch then
  call('ZADD', q.leases, now + half_lease, token)
  return { (struct.unpack('>I7', batch)), now, 0, repeated, {}, '' }
end
if (current or '') ~= revision then
  return 'stale'
end

local is_full = proceed_when_full(q)
local fence = math.max((tonumber(last_fence) or 0) + 1, now_us)
local stamp = pack('>I7I4', fence, version)
local ids, entries, fields, dues, count = {}, {}, {}, {}, 0
local wake_us, held = math.huge, ''

local function wake_at(ms)
  wake_us = math.min(wake_us, ms * 1000)
end

local function take(id, entry)
  count, room = count + 1, room - 1
  ids[count], entries[count], fields[2 * count - 1], fields[2 * count] = id, entry, id, entry
end

local function take_job(job, position)
  if position and position ~= first_position(job.id) then
    dues[#dues + 1] = { count, due_of(position) }
  end
  if job.lane ~= '' then
    call('HSET', q.holders, 'lane' .. job.lane, job.id)
  end
  if concurrency == 1 then
    mark(job, HOLDS_QUEUE)
    call('HSET', q.holders, 'queue', job.id)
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
      for _, entry in ipairs(batch_of(lease)) do
        if room == 0 then
          return wake_at(now)
        end
        local job = decode(entry, STAMP)
        mark(job, IN_DOUBT)
        take(job.id, sub(stamp, 1, FENCE) .. sub(entry, FENCE + 1, STAMP) .. encode(job))
      end
      call('ZREM', q.leases, lease)
      call('HDEL', q.holders, 'batch' .. lease)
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
    room = math.min(room, most)
  elseif overshoot then
    call('HDEL', q.meta, 'overshoot')
  end
end

local function apply_limits()
  apply_memory_limit()
  if paused or version == 0 then
    room = 0
  end
  if room > 0 and concurrency > 0 then
    room = math.max(0, math.min(room, concurrency - call('HLEN', q.running)))
  end
  if room > 0 and interval_us > 0 then
    -- A late claim catches up with the clock, but idle time earns no burst.
    rate_clock = math.min(tonumber(rate_clock) or 0, now_us + interval_us)
    if rate_clock < now_us - RATE_SLACK_US then
      rate_clock = now_us
    end
    room = math.max(0, math.min(room, math.floor((now_us - rate_clock) / interval_us) + 1))
    if room == 0 then
      wake_at(rate_clock / 1000)
    end
  end
end

-- With a concurrency of 1, a job that waits for its retry keeps everything behind it waiting.
local function take_queue_holder()
  local id = room > 0 and concurrency == 1 and call('HGET', q.holders, 'queue')
  local job = id and find_waiting(q, id)
  if job and due_of(job.position) <= now then
    call('ZREM', job.set, job.member)
    take_job(job, job.position)
  elseif job then
    wake_at(due_of(job.position))
    room = 0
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
  local holder = job.lane ~= '' and call('HGET', q.holders, 'lane' .. job.lane)
  if holder and holder ~= OPEN and holder ~= job.id then
    park(q, sub(member, 1, POSITION), job)
    return false
  end
  take_job(job, sub(member, 1, POSITION))
  return true
end

-- Takes due jobs whose rank is from `first` to `last`.
local function take_waiting(first, last)
  local from, skipped = first == 0 and '-' or '[' .. string.char(first), 0
  while room > 0 do
    local head = call('ZRANGEBYLEX', q.waiting, from, '+', 'LIMIT', 0, 1)[1]
    local rank = head and (byte(head) or 0)
    if not head or rank > last then
      return
    elseif skipped >= MAX_SKIPPED then
      -- Nothing of a lower priority may overtake the jobs that are still to be looked at.
      room = 0
    elseif is_record(head, POSITION) and due_of(head) > now then
      wake_at(due_of(head))
      if rank == last then
        return
      end
      from = '[' .. string.char(rank + 1)
    else
      local members = { head }
      if room > 1 and is_record(head, POSITION) then
        members = call('ZRANGEBYLEX', q.waiting, from, pack('>c1BI6', '(', rank, now + 1), 'LIMIT', 0, room)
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

-- Each kind removes up to `most` due items, and gives their payloads and due times.
local function list_source(pop)
  return function(key, most)
    return call('LLEN', key) > 0 and call(pop, key, most) or {}, {}
  end
end

local function sorted_set_source(ms_per_unit)
  return function(key, most)
    local payloads, times = {}, {}
    for _, range in ipairs(due_scores(ms_per_unit)) do
      local found = call('ZRANGEBYSCORE', key, range[1], range[2], 'WITHSCORES', 'LIMIT', 0, most - #payloads)
      for i = 1, #found, 2 do
        payloads[#payloads + 1] = found[i]
        times[#payloads] = math.max(0, math.floor(tonumber(found[i + 1]) * ms_per_unit + 0.5))
      end
    end
    if #payloads > 0 then
      call('ZREM', key, unpack(payloads))
    end
    local score = #payloads < most
      and call('ZRANGEBYSCORE', key, now / ms_per_unit, '+inf', 'WITHSCORES', 'LIMIT', 0, 1)[2]
    if score then
      wake_at(math.max(now + 1, math.ceil(tonumber(score) * ms_per_unit - 0.001)))
    end
    return payloads, times
  end
end

local function source_of(kind)
  if kind == 's' or kind == 'ms' then
    return sorted_set_source(kind == 's' and 1000 or 1)
  end
  return list_source(kind == 'right' and 'LPOP' or 'RPOP')
end

local function take_from_source(n)
  local key, drain, body = KEYS[QUEUE_KEYS + n], source_of(ARGV[cursor + 2 * n - 1]), ARGV[cursor + 2 * n]
  local bytes = 0
  while room > 0 and bytes < MAX_BYTES do
    local most = math.min(room, SOURCE_STEP)
    -- A key of the wrong type stops nothing else. `status` reports it.
    local ok, payloads, times = pcall(drain, key, most)
    if not ok or #payloads == 0 then
      return
    end
    local number = sequence(q, #payloads)
    for i, payload in ipairs(payloads) do
      take_job(new_job(q, new_id(times[i] or now, number + i, NORMAL_RANK, token), '', '', body .. payload))
      bytes = bytes + #payload
    end
    if #payloads < most then
      return
    end
  end
  room = 0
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

take_over_expired()
apply_limits()
local settling, sources = count, #KEYS - QUEUE_KEYS
take_queue_holder()
if room > 0 and sources > 0 and count_kept(q) >= capacity then
  held, sources = 'max-waiting', 0
  wake_at(now + WHILE_HELD)
end
if room > 0 and sources > 0 then
  take_with_sources(sources)
elseif room > 0 then
  take_waiting(0, 255)
end

if count > 0 then
  -- A small hash is a flat list, searched from its start. One long value makes it a real table.
  call('HSET', q.running, '', string.rep(' ', 100), unpack(fields))
  call('HDEL', q.running, '')
  call('HSET', q.holders, 'batch' .. token, sub(stamp, 1, FENCE) .. table.concat(ids))
  call('ZADD', q.leases, now + half_lease, token)
  call('HSET', q.meta, 'fence', fence)
  if interval_us > 0 and count > settling then
    call('HSET', q.meta, 'rate-clock', rate_clock + (count - settling) * interval_us)
  end
  wake_at(now + half_lease)
end
local wait_us = wake_us < 2 ^ 53 and math.max(0, math.ceil(wake_us - now_us)) or -1
return { fence, now, wait_us, entries, dues, held }
