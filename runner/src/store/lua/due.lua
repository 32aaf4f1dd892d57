-- Comes before the two scripts that measure what could run now.
--
-- KEYS   the queue, then each list's or sorted set's key, then what the script takes
-- ARGV   the number of those sources and the kind of each, then what the script takes

-- A score this low is a rank or a zero for "at once", and not a time. It is the year 2001.
local EARLIEST_TIME = 1e12

local q = queue(1)
local sources = tonumber(next_arg())
local due, oldest = call('ZCARD', q.parked), now

local function position(rank, ms)
  return pack('>BI6', rank, ms)
end

local head = call('ZRANGEBYLEX', q.waiting, '-', '+', 'LIMIT', 0, 1)[1]
while head and is_record(head, POSITION) do
  local rank = byte(head)
  local until_now = '(' .. position(rank, now + 1)
  local first = call('ZRANGEBYLEX', q.waiting, '[' .. position(rank, EARLIEST_TIME), until_now, 'LIMIT', 0, 1)[1]
  due = due + call('ZLEXCOUNT', q.waiting, '[' .. position(rank, 0), until_now)
  oldest = math.min(oldest, first and due_of(first) or now)
  head = rank < 255 and call('ZRANGEBYLEX', q.waiting, '[' .. position(rank + 1, 0), '+', 'LIMIT', 0, 1)[1]
end

local function count_source(key, ms_per_unit)
  if ms_per_unit then
    local score = call('ZRANGEBYSCORE', key, EARLIEST_TIME / ms_per_unit, '+inf', 'WITHSCORES', 'LIMIT', 0, 1)[2]
    for _, range in ipairs(due_scores(ms_per_unit)) do
      due = due + call('ZCOUNT', key, range[1], range[2])
    end
    oldest = math.min(oldest, score and score * ms_per_unit or now)
  else
    due = due + call('LLEN', key)
  end
end

for n = 1, sources do
  -- A key of the wrong type has nothing that could run.
  pcall(count_source, KEYS[QUEUE_KEYS + n], MS_PER_UNIT[next_arg()])
end

