-- Comes before the two scripts that measure what could run now.
--
-- KEYS   the queue, then each list's or sorted set's key, then what the script takes
-- ARGV   the number of those sources and the kind of each, then what the script takes

-- A score this low is a rank or a zero for "at once", and not a time. It is the year 2001.
local EARLIEST_TIME = 1e12

local q = queue(1)
local sources = tonumber(next_arg())
local due, oldest = call('ZCARD', q.parked), now

local function count_due(count, since)
  due = due + count
  if since and since >= EARLIEST_TIME then
    oldest = math.min(oldest, since)
  end
end

local head = call('ZRANGEBYLEX', q.waiting, '-', '+', 'LIMIT', 0, 1)[1]
while head and is_record(head, POSITION) do
  local rank = byte(head)
  local count = call('ZLEXCOUNT', q.waiting, '[' .. string.char(rank), pack('>c1BI6', '(', rank, now + 1))
  count_due(count, due_of(head))
  head = rank < 255 and call('ZRANGEBYLEX', q.waiting, '[' .. string.char(rank + 1), '+', 'LIMIT', 0, 1)[1]
end

local function count_source(key, ms_per_unit)
  if ms_per_unit then
    local score = call('ZRANGE', key, 0, 0, 'WITHSCORES')[2]
    count_due(call('ZCOUNT', key, '-inf', now / ms_per_unit), score and score * ms_per_unit)
  else
    count_due(call('LLEN', key))
  end
end

for n = 1, sources do
  -- A key of the wrong type has nothing that could run.
  pcall(count_source, KEYS[QUEUE_KEYS + n], ({ s = 1000, ms = 1 })[next_arg()])
end

