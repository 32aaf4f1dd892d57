-- Lists the jobs of one of a queue's keys. It writes nothing.
--
-- KEYS   the queue
-- ARGV   'running'; or 'waiting' or 'parked', the bound of a lexical range to start from, and a count
-- Reply  for each job its member, up to and with its id

local q = queue(1)
local set, from, count = unpack(ARGV)
if set == 'running' then
  return call('HKEYS', q.running)
end

local members = call('ZRANGEBYLEX', q[set], from, '+', 'LIMIT', 0, count)
for i, member in ipairs(members) do
  local lane = set == 'parked' and (byte(member) or 0) + POSITION or 0
  members[i] = sub(member, 1, lane + POSITION + ID)
end
return members
