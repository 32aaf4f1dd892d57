-- Comes before the scripts that run a handler's own commands, and keeps those within bounds.
--
-- ARGV   the tenant's max-elements and max-reply, then what the script takes. A command is a count
--        and that many words, then likewise its extent: a command, such as LLEN, that counts the
--        elements it would visit, or none.
-- Each script may reply {'error', Redis's message} or {'limit', the setting that was passed}.

local max_elements, max_reply = tonumber(next_arg()), tonumber(next_arg())

local function next_words()
  local count = tonumber(next_arg())
  cursor = cursor + count
  return { unpack(ARGV, cursor - count + 1, cursor) }
end

local function next_command()
  return { words = next_words(), extent = next_words() }
end

-- What ends the script early. Redis's own pcall would flatten a thrown table.
local refusal

local function refuse(kind, detail)
  refusal = { kind, detail }
  error(kind)
end

local function try(...)
  local reply = redis.pcall(...)
  if type(reply) == 'table' and reply.err then
    refuse('error', reply.err)
  end
  return reply
end

local function guarded(body)
  local ok, reply = pcall(body)
  return ok and reply or refusal or error(reply)
end

-- Both limits are for all of a script's commands together.
local function check_extent(command)
  max_elements = max_elements - (#command.extent > 0 and try(unpack(command.extent)) or 0)
  if max_elements < 0 then
    refuse('limit', 'max-elements')
  end
end

local function size(reply)
  local total = type(reply) == 'string' and #reply or 0
  if type(reply) == 'table' then
    for _, part in ipairs(reply) do
      total = total + size(part)
    end
  end
  return total
end

-- MGET and HMGET can name one large value thousands of times, so they are measured first.
local function expected_size(words)
  local total = 0
  for i = 2, words[1] == 'MGET' and #words or 0 do
    total = total + (tonumber(redis.pcall('STRLEN', words[i])) or 0)
  end
  for i = 3, words[1] == 'HMGET' and #words or 0 do
    total = total + try('HSTRLEN', words[2], words[i])
  end
  return total
end

local function read(command)
  check_extent(command)
  if expected_size(command.words) > max_reply then
    refuse('limit', 'max-reply')
  end
  local reply = try(unpack(command.words))
  max_reply = max_reply - size(reply)
  if max_reply < 0 then
    refuse('limit', 'max-reply')
  end
  return reply
end

