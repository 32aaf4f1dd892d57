-- Extends leases.
--
-- KEYS   the queue
-- ARGV   half a lease in ms, then tokens
-- Reply  for each token, the ids (joined) of its jobs that are to go on: still owned, not cancelled

local q = queue(1)
local deadline = now + tonumber(next_arg())
proceed_when_full(q)

local replies = {}
while more_args() do
  local token = next_arg()
  local batch = call('HGET', q.holders, 'batch' .. token) or ''
  local live = {}
  for at = FENCE + 1, #batch, ID do
    local id = sub(batch, at, at + ID - 1)
    local entry = call('HGET', q.running, id)
    if is_owned(q, id, entry, sub(batch, 1, FENCE)) and not has(decode(entry, STAMP), CANCELLED) then
      live[#live + 1] = id
    end
  end
  call('ZADD', q.leases, 'XX', deadline, token)
  replies[#replies + 1] = table.concat(live)
end
return replies
