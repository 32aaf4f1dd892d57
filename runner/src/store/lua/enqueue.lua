-- Nothing -> waiting.
--
-- KEYS   the queue
-- ARGV   nonce, 1 if a producer waits for the result, 1 if the queue needs a handler, the most jobs
--        that it may keep, then for each job its rank and its fields
-- Reply  'undeployed', 'full', or for each job {'queued' | 'replaced' | 'duplicate', id}
--
-- Its first write uses memory, so a full Redis refuses it whole.

local q = queue(1)
local nonce = next_arg()
local marks = next_arg() == '1' and AWAITED or 0
local needs_handler, capacity = next_arg() == '1', tonumber(next_arg())

if needs_handler and call('HGET', q.meta, 'deployed') ~= '1' then
  return 'undeployed'
elseif count_kept(q) + (#ARGV - cursor) / 6 > capacity then
  return 'full'
end

local replies = {}
while more_args() do
  local rank = tonumber(next_arg())
  local function identify(due)
    local id = new_id(due, sequence(q, 1) + 1, rank, nonce)
    return id, first_position(id)
  end
  replies[#replies + 1] = { admit(q, identify, marks, unpack(ARGV, cursor + 1, cursor + 5)) }
  cursor = cursor + 5
end
-- A duplicate writes nothing, and WAIT must still cover the job that it was dropped for.
if replies[1] and replies[1][1] == 'duplicate' then
  sequence(q, 1)
end
return replies
