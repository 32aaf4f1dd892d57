-- Nothing -> waiting.
--
-- KEYS   the queue
-- ARGV   nonce, 1 if a producer waits for the result, the most jobs that the queue may keep or ''
--        for the runner's own jobs, which need no handler; then for each job its rank and its fields
-- Reply  'undeployed', 'full', or for each job {'queued' | 'replaced' | 'duplicate', id}
--
-- Its first write uses memory, so a full Redis refuses it whole.

local q = queue(1)
local nonce = next_arg()
local flags = next_arg() == '1' and AWAITED or 0
local backlog_limit = tonumber(next_arg())

if backlog_limit and call('HGET', q.meta, 'deployed') ~= '1' then
  return 'undeployed'
elseif backlog_limit and count_kept(q) + (#ARGV - cursor) / 6 > backlog_limit then
  return 'full'
end

local replies = {}
while more_args() do
  local rank = tonumber(next_arg())
  local function identify(due)
    local id = new_id(due, sequence(q, 1) + 1, rank, nonce)
    return id, first_position(id)
  end
  replies[#replies + 1] = { add_job(q, identify, flags, unpack(ARGV, cursor + 1, cursor + 5)) }
  cursor = cursor + 5
end
-- A duplicate writes nothing, and WAIT must still cover the job that it was dropped for.
if replies[1] and replies[1][1] == 'duplicate' then
  sequence(q, 1)
end
return replies
