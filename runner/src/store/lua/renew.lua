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
  local live = {}
  for _, entry in ipairs((leased_entries(q, token))) do
    local job = decode(entry, STAMP)
    live[#live + 1] = not has(job, CANCELLED) and job.id or nil
  end
  call('ZADD', q.leases, 'XX', deadline, token)
  replies[#replies + 1] = table.concat(live)
end
return replies
