-- Tests a running job's checks and applies its writes: all or none, and once for each step.
--
-- KEYS   the queue
-- ARGV   the step; four lists, each after its length:
--        checks (a command, a comparison, the operand's type, the operand); keys, each with the type
--        that it must have; keys to restore if a write fails; writes; then the job's id and fence,
--        without which nothing is written
-- Reply  {'applied', replies}, {'refused', the check's index from 0}, or {'stale'} without the fence

local MAX_STEPS = 64
local MAX_BACKUP = 1024 * 1024

local function next_list(next_item)
  local list = {}
  for i = 1, tonumber(next_arg()) do
    list[i] = next_item()
  end
  return list
end

local q = queue(1)
local step = next_arg()
local checks = next_list(function()
  return { read = next_command(), comparison = next_arg(), type = next_arg(), operand = next_arg() }
end)
local typed_keys = next_list(function()
  return { key = next_arg(), type = next_arg() }
end)
local keys_to_restore = next_list(next_arg)
local writes = next_list(next_command)
local id, fence = next_arg(), next_arg()

-- Below, equal to or above zero. Lua's own < on strings depends on the locale.
local function compare_bytes(a, b)
  for i = 1, a == b and 0 or math.min(#a, #b) do
    if byte(a, i) ~= byte(b, i) then
      return byte(a, i) - byte(b, i)
    end
  end
  return #a - #b
end

local function compare_numbers(a, b)
  local number = tonumber(a) or refuse('error', 'a check compares a number with a value that is none')
  if number ~= tonumber(b) or math.abs(number) < 2 ^ 53 then
    return number - tonumber(b)
  end
  -- Integers this large are equal as floats, but their digits tell.
  return (#a ~= #b and #a - #b or compare_bytes(a, b)) * (number < 0 and -1 or 1)
end

local function holds(check)
  local value = read(check.read)
  if type(value) == 'table' then
    value = value.ok or refuse('error', 'a check needs a read that gives one value')
  elseif type(value) == 'number' then
    value = string.format('%.0f', value)
  end
  local order
  if check.type == 'integer' then
    order = compare_numbers(value or '0', check.operand)
  elseif check.type == 'bytes' and value then
    order = compare_bytes(value, check.operand)
  else -- nil is below everything else
    order = (value and 1 or 0) - (check.type == 'bytes' and 1 or 0)
  end
  return string.find(check.comparison, order < 0 and '<' or order > 0 and '>' or '=', 1, true)
end

local function back_up(key)
  if (try('MEMORY', 'USAGE', key) or 0) > MAX_BACKUP then
    refuse('error', 'a write that can fail, such as INCR, must come before writes to a large key')
  end
  return { key = key, ttl = math.max(0, try('PTTL', key)), value = try('DUMP', key) }
end

local function restore(backup)
  call('DEL', backup.key)
  if backup.value then
    call('RESTORE', backup.key, backup.ttl, backup.value)
  end
end

-- A counter past 2^53 would be rounded, so it is given as its digits.
local function exact(reply, words)
  if type(reply) == 'number' and math.abs(reply) >= 2 ^ 53 then
    return words[1] == 'HINCRBY' and call('HGET', words[2], words[3]) or call('GET', words[2])
  end
  return reply
end

local function decide()
  for index, check in ipairs(checks) do
    if not holds(check) then
      return { 'refused', index - 1 }
    end
  end
  for _, wanted in ipairs(typed_keys) do
    local found = try('TYPE', wanted.key).ok
    if found ~= 'none' and found ~= wanted.type then
      refuse('error', 'WRONGTYPE a key holds a ' .. found .. ', not a ' .. wanted.type)
    end
  end
  local backups, replies = {}, {}
  for i, key in ipairs(keys_to_restore) do
    backups[i] = back_up(key)
  end
  for _, write in ipairs(writes) do
    check_extent(write)
  end
  for i, write in ipairs(writes) do
    local reply = id ~= nil and redis.pcall(unpack(write.words))
    if type(reply) == 'table' and reply.err then
      for n = 1, i > 1 and #backups or 0 do
        restore(backups[n])
      end
      refuse('error', reply.err)
    end
    -- It is too late to refuse the step.
    max_reply = max_reply - size(reply)
    replies[i] = max_reply < 0 and size(reply) > 0 and '(over max-reply)' or exact(reply, write.words)
  end
  return { 'applied', replies }
end

if not id then
  return guarded(decide)
end

local entry = call('HGET', q.running, id)
if not is_owned(q, id, entry, fence) then
  return { 'stale' }
end

return guarded(function()
  local stored = call('HGET', q.details, 'steps' .. id)
  local steps = stored and cmsgpack.unpack(stored) or {}
  for _, earlier in ipairs(steps) do
    if earlier.step == step then
      return earlier.verdict
    end
  end
  if #steps == MAX_STEPS then
    refuse('error', 'a job has at most ' .. MAX_STEPS .. ' write-now steps')
  end
  local verdict = decide()
  steps[#steps + 1] = { step = step, verdict = verdict }
  try('HSET', q.details, 'steps' .. id, cmsgpack.pack(steps))
  local job = decode(entry, STAMP)
  mark(job, DETAILED)
  update_running(q, entry, job)
  return verdict
end)
