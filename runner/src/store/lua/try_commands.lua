-- Runs commands to learn which of them Redis refuses, and deletes what they made.
--
-- KEYS   two keys that do not exist
-- ARGV   the commands, each as its words with spaces between them. `key` and `other` stand for those.
-- Reply  for each that was refused, its index from 0 and Redis's message
--
-- The first must delete `key`. A full Redis then lets the others write, and if it is refused, none
-- of them runs.

local function run(line)
  local words = {}
  for word in string.gmatch(line, '%S+') do
    words[#words + 1] = word == 'key' and KEYS[1] or word == 'other' and KEYS[2] or word
  end
  local reply = redis.pcall(unpack(words))
  return type(reply) == 'table' and reply.err
end

local refused = {}
for i, line in ipairs(ARGV) do
  local why = run(line)
  if why and not string.find(why, 'no such key') then
    refused[#refused + 1] = { i - 1, why }
  end
  if run(ARGV[1]) then
    break
  end
end
return refused
