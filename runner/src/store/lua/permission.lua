-- Comes after commands.lua, before the scripts that must know whether Redis takes a write without
-- making it.
--
-- ARGV   the name of a scratch key, which exists only during a script, then what the script takes
-- Either script may reply {'forbidden', a command's name} or {'unsupported', a sample's index from 0}.

local scratch = next_arg()

-- Redis has this from 7.0 on, and by then it knows every option in the runner's table of commands.
local check_acl = redis.acl_check_cmd

local function error_of(reply)
  return type(reply) == 'table' and reply.err
end

-- Whether the account could delete the key.
local function delete(key)
  return not error_of(redis.pcall('DEL', key)) or not error_of(redis.pcall('UNLINK', key))
end

-- A command that was renamed makes the check itself fail.
local function is_permitted(words)
  local known, permitted = pcall(check_acl, unpack(words))
  return known and permitted
end

local function require_permission(words)
  if not is_permitted(words) then
    refuse('forbidden', words[1])
  end
end

-- Redis 6.2 cannot be asked, so a sample of the write is run on the scratch key.
local function run_sample(sample, index)
  local why = error_of(redis.pcall(unpack(sample)))
  delete(scratch)
  if not why or find(why, 'WRONGTYPE') or find(why, 'no such key') then
    return
  elseif find(why, 'Unknown Redis command') or find(why, "can't run this command") then
    refuse('forbidden', sample[1])
  elseif find(why, '^ERR ') or find(why, 'Wrong number of args') then
    refuse('unsupported', index - 1)
  end
  refuse('error', why)
end

