-- Running -> done, applying each job's effects; or running -> dead, if Redis refuses one.
--
-- KEYS   the queue, then the other queues that effects name
-- ARGV   the name of each queue in KEYS; the tokens (joined) of leases that end with this call; a
--        number of versions, with each one's jobs and their microseconds; the jobs' fences (joined);
--        their ids; then for each job that has effects or a report, its place in that list and both
-- Reply  the ids of jobs that became dead letters
--
-- A job without the current fence is passed over, so repeating the call does nothing.

local queues = {}
for n = 1, #KEYS / QUEUE_KEYS do
  queues[next_arg()] = queue(n)
end
local q = queues[ARGV[1]]
local ended_leases = next_arg()
local tallies = {}
for i = 1, tonumber(next_arg()) do
  tallies[i] = { version = next_arg(), done = next_arg(), micros = next_arg() }
end
proceed_when_full(q)

local function apply(verb, fields)
  if verb == 'W' then
    call(unpack(fields))
  elseif verb == 'E' then
    local target, id = queues[fields[1]], fields[2]
    local function identify(due)
      return id, new_position(target, id, due)
    end
    admit(target, identify, 0, unpack(fields, 3))
  elseif verb == 'C' then
    local job = waiting_with_key(queues[fields[1]], fields[2])
    if job then
      withdraw(queues[fields[1]], job)
    end
  end
end

-- Gives the result; or nil, the effects that remain, and why the first of them was refused.
local function apply_all(effects)
  local result, at = '', 2
  while at <= #effects do
    local start, fields = at, {}
    local verb, count = struct.unpack('>c1I2', effects, at)
    at = at + 3
    for i = 1, count do
      local length, first = struct.unpack('>I4', effects, at)
      fields[i], at = sub(effects, first, first + length - 1), first + length
    end
    local ok, refusal = pcall(apply, verb, fields)
    if not ok then
      local why = type(refusal) == 'table' and refusal.err or tostring(refusal)
      local what = fields[1] .. ' ' .. string.gsub(sub(fields[2], 1, 200), '[^%w%p ]', '?')
      return nil, sub(effects, 1, 1) .. sub(effects, start), what .. ': ' .. why
    end
    if verb == 'R' then
      result = fields[1]
    end
  end
  return result
end

local function bury_unfinished(job, entry, rest, why)
  mark(job, UNFINISHED)
  call('HSET', q.details, 'rest' .. job.id, rest)
  bury(q, job, host_report(job.attempts + 1, (struct.unpack('>I4', entry, FENCE + 1)),
    'the job committed, but Redis refused ' .. why .. '. Mend the key, then retry the job: '
    .. 'it resumes at this write and does not run the handler again'))
end

local fences = next_arg()
local first_id, count = cursor + 1, #fences / FENCE
local entries = count > 0 and call('HMGET', q.running, unpack(ARGV, first_id, cursor + count))
cursor = cursor + count

local details = {}
while more_args() do
  local place = tonumber(next_arg())
  details[place] = { effects = next_arg(), report = next_arg() }
end

local ended, epitaphs, dead = {}, {}, {}
local plain_epitaph, no_details = epitaph('d', '', ''), { effects = '', report = '' }

local function complete(id, entry, is_plain, detail)
  local result, rest, why = apply_all(detail.effects)
  if not result then
    bury_unfinished(decode(entry, STAMP), entry, rest, why)
    dead[#dead + 1] = id
    return
  end
  local reports = detail.report
  if not is_plain then
    reports = discard(q, decode(entry, STAMP), 'done', result) .. reports
  end
  local head = #reports + #result == 0 and plain_epitaph or epitaph('d', reports, result)
  epitaphs[#epitaphs + 1] = head .. entry
end

for i = 1, count do
  local id, entry, fence = ARGV[first_id + i - 1], entries[i], sub(fences, (i - 1) * FENCE + 1, i * FENCE)
  -- Most jobs have no mark, key or lane, and so nothing to release or forget.
  local is_plain = entry and find(entry, PLAIN_HEADER, STAMP + ID + 1) and sub(entry, 1, FENCE) == fence
  if is_plain or is_owned(q, id, entry, fence) then
    ended[#ended + 1] = id
    complete(id, entry, is_plain, details[i] or no_details)
  end
end

if #ended > 0 then
  call('HDEL', q.running, unpack(ended))
end
if #epitaphs > 0 then
  remember(q, epitaphs)
  call('HINCRBY', q.meta, 'done', #epitaphs)
  for _, tally in ipairs(tallies) do
    call('HINCRBY', q.meta, 'done:' .. tally.version, tally.done)
    call('HINCRBY', q.meta, 'micros:' .. tally.version, tally.micros)
  end
end
for token in string.gmatch(ended_leases, '......') do
  call('ZREM', q.leases, token)
  call('HDEL', q.holders, 'batch' .. token)
end
return dead
