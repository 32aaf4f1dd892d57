-- Tests a running job's checks and applies its writes: all or none, and once for each step.
--
-- It comes after commands.lua (`read`, `try`, `refuse`, `guarded`) and permission.lua (`scratch`,
-- `check_acl`), which take their arguments first.
--
-- KEYS   the queue
-- ARGV   the step's name; five lists, each after its length:
--        checks (a command, a comparison, the operand's type, the operand); keys, each with the type
--        that it must have or ''; keys to restore if a write fails; writes; each kind of write again
--        as a harmless sample on the scratch key, to try on Redis 6.2;
--        then the job's id and fence, without which nothing is written
-- Reply  {'applied', replies}, {'refused', the check's index from 0}, or {'stale'} without the fence

local MAX_STEPS = 64
local MAX_BACKUP, MAX_BACKUP_ELEMENTS = 1024 * 1024, 10000
local COUNT_OF = { hash = 'HLEN', list = 'LLEN', set = 'SCARD', zset = 'ZCARD', stream = 'XLEN' }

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
local samples = next_list(next_words)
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

-- Checks the account's ACL first, because a write that it refused would leave the earlier ones made.
local function require_rights()
  if check_acl then
    for _, write in ipairs(writes) do
      require_permission(write.words)
    end
  else
    for index, sample in ipairs(samples) do
      run_sample(sample, index)
    end
  end
end

-- Whether a copy would keep Redis busy for long. Some managed services forbid MEMORY USAGE.
local function is_large(key)
  local bytes = redis.pcall('MEMORY', 'USAGE', key)
  if not error_of(bytes) then
    return (bytes or 0) > MAX_BACKUP
  end
  local count = COUNT_OF[try('TYPE', key).ok]
  return try(count or 'STRLEN', key) > (count and MAX_BACKUP_ELEMENTS or MAX_BACKUP)
end

-- Refuses the step unless each key that may have to be restored can be.
local function require_undo()
  for n, key in ipairs(keys_to_restore) do
    if is_large(key) then
      refuse('error', 'a write that can fail, such as INCR, must come before writes to a large key')
    elseif check_acl then
      require_permission({ 'COPY', scratch .. n, key, 'REPLACE' })
      require_permission({ is_permitted({ 'UNLINK', key }) and 'UNLINK' or 'DEL', key, scratch .. n })
    elseif not delete(scratch .. n) then
      refuse('forbidden', 'DEL')
    end
  end
end

local function drop_backups(existed)
  for n = 1, #existed do
    delete(scratch .. n)
  end
end

-- Copies each key with its time to live, and tells which of them existed.
local function back_up()
  local existed = {}
  for n, key in ipairs(keys_to_restore) do
    local copied = redis.pcall('COPY', key, scratch .. n, 'REPLACE')
    if error_of(copied) then
      drop_backups(existed)
      refuse('error', copied.err .. ' (COPY is needed to undo a step)')
    end
    existed[n] = copied == 1
  end
  return existed
end

local function restore(existed)
  for n, key in ipairs(keys_to_restore) do
    if existed[n] then
      call('COPY', scratch .. n, key, 'REPLACE')
    else
      delete(key)
    end
  end
end

-- A counter past 2^53 would be rounded, so it is given as its digits if the account may read them.
local function exact(reply, words)
  if type(reply) == 'number' and math.abs(reply) >= 2 ^ 53 then
    local digits = words[1] == 'HINCRBY' and redis.pcall('HGET', words[2], words[3])
      or redis.pcall('GET', words[2])
    return type(digits) == 'string' and digits or reply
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
    if found ~= 'none' and wanted.type ~= '' and found ~= wanted.type then
      refuse('error', 'WRONGTYPE a key holds a ' .. found .. ', not a ' .. wanted.type)
    end
  end
  for _, write in ipairs(writes) do
    check_extent(write)
  end
  require_rights()
  require_undo()
  local existed, replies = id and back_up() or {}, {}
  for i, write in ipairs(writes) do
    local reply = id ~= nil and redis.pcall(unpack(write.words))
    if error_of(reply) then
      if i > 1 then
        restore(existed)
      end
      drop_backups(existed)
      refuse('error', reply.err)
    end
    -- It is too late to refuse the step.
    max_reply = max_reply - size(reply)
    replies[i] = max_reply < 0 and size(reply) > 0 and '(over max-reply)' or exact(reply, write.words)
  end
  drop_backups(existed)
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
  set_flag(job, DETAILED)
  update_running(q, entry, job)
  return verdict
end)
