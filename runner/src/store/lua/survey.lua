-- What is held up in a queue. It writes nothing.
--
-- Reply  {due jobs, ms since the oldest was due, jobs in doubt}

-- The fences of leases whose first half has run out. claim.lua marks the second by a score in .5.
local silent, leases = {}, call('ZRANGE', q.leases, 0, -1, 'WITHSCORES')
for i = 1, #leases, 2 do
  local deadline = tonumber(leases[i + 1])
  if deadline <= now or deadline % 1 ~= 0 then
    silent[sub(call('HGET', q.holders, 'batch' .. leases[i]) or '', 1, FENCE)] = true
  end
end

local in_doubt = 0
for _, entry in ipairs(call('HVALS', q.running)) do
  if silent[sub(entry, 1, FENCE)] or bit.band(byte(entry, STAMP + ID + 2) or 0, IN_DOUBT) ~= 0 then
    in_doubt = in_doubt + 1
  end
end

return { due, now - oldest, in_doubt }
