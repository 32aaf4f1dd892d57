-- Comes before the scripts that read list and sorted set sources. A source's kind is the unit of a
-- sorted set's scores, 's' or 'ms', or the end of a list that producers push to, 'left' or 'right'.

local MS_PER_UNIT = { s = 1000, ms = 1 }

-- The ranges of a sorted set's scores that are due. Where they count milliseconds, those that can
-- only be Unix seconds are left out: taken as they are, they would run decades early.
-- model/time.rs has the same bounds.
local function due_scores(ms_per_unit)
  if ms_per_unit == 1 then
    return { { '-inf', '(1e9' }, { '1e11', now } }
  end
  return { { '-inf', now / ms_per_unit } }
end

local function peek_sorted_set(key, most, ms_per_unit)
  local payloads, times = {}, {}
  for _, range in ipairs(due_scores(ms_per_unit)) do
    local found = call('ZRANGEBYSCORE', key, range[1], range[2], 'WITHSCORES', 'LIMIT', 0, most - #payloads)
    for i = 1, #found, 2 do
      payloads[#payloads + 1] = found[i]
      times[#payloads] = math.max(0, math.floor(tonumber(found[i + 1]) * ms_per_unit + 0.5))
    end
  end
  return payloads, times
end

-- Returns up to `most` due items, in the order in which `drain` would remove them.
local function peek(kind, key, most)
  if MS_PER_UNIT[kind] then
    return peek_sorted_set(key, most, MS_PER_UNIT[kind])
  elseif kind == 'right' then
    return call('LRANGE', key, 0, most - 1), {}
  end
  local found, payloads = call('LRANGE', key, -most, -1), {}
  for i, payload in ipairs(found) do
    payloads[#found + 1 - i] = payload
  end
  return payloads, {}
end

local function drain_sorted_set(key, most, ms_per_unit)
  local payloads, times = peek_sorted_set(key, most, ms_per_unit)
  if #payloads > 0 then
    call('ZREM', key, unpack(payloads))
  end
  local score = #payloads < most
    and call('ZRANGEBYSCORE', key, now / ms_per_unit, '+inf', 'WITHSCORES', 'LIMIT', 0, 1)[2]
  return payloads, times, score and math.max(now + 1, math.ceil(tonumber(score) * ms_per_unit - 0.001))
end

-- Removes up to `most` due items. Returns their payloads and, for a sorted set, their due times and
-- when its next item is due.
local function drain(kind, key, most)
  if MS_PER_UNIT[kind] then
    return drain_sorted_set(key, most, MS_PER_UNIT[kind])
  end
  return call('LLEN', key) > 0 and call(kind == 'right' and 'LPOP' or 'RPOP', key, most) or {}, {}
end

