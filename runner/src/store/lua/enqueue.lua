-- Nothing -> waiting.
--
-- KEYS   the queue
-- ARGV   nonce, 1 if a producer waits for the result, then for each job its rank and its fields
-- Reply  'undeployed', or for each job {'queued' | 'replaced' | 'duplicate', id}
--
-- Its first write uses memory, so a full Redis refuses it whole.

local q = queue(1)
local nonce = next_arg()
local marks = next_arg() == '1' and AWAITED or 0

if call('HGET', q.meta, 'deployed') ~= '1' then
  return 'undeployed'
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
return replies
