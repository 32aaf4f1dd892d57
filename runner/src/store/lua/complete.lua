-- Running -> done, applying each job's effects; or running -> dead, if Redis refuses one.
--
-- KEYS   the queue, then the other queues that effects name
-- ARGV   the name of each queue in KEYS, the tokens (joined) of leases that end with this call,
--        then for each job its id, fence, effects and report
-- Reply  the ids of jobs that became dead letters
--
-- A job without the current fence is passed over, so repeating the call does nothing.

local queues = {}
for n = 1, #KEYS / QUEUE_KEYS do
  queues[next_arg()] = queue(n)
end
local q = queues[ARGV[1]]
local ended_leases = next_arg()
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
  bury(q, job, host_report(job.attempts + 1, (struct.unpack('>I4', entry, 8)),
    'the job committed, but Redis refused ' .. why .. '. Mend the key, then retry the job: '
    .. 'it resumes at this write and does not run the handler again'))
end

local ids = {}
for i = 1, (#ARGV - cursor) / 4 do
  ids[i] = ARGV[cursor + 4 * i - 3]
end
local entries = #ids > 0 and call('HMGET', q.running, unpack(ids))
local ended, epitaphs, dead = {}, {}, {}

for i = 1, #ids do
  local id, entry = ids[i], entries[i]
  local fence, effects, report = unpack(ARGV, cursor + 4 * i - 2, cursor + 4 * i)
  if is_owned(q, id, entry, fence) then
    ended[#ended + 1] = id
    local result, rest, why = '', nil, nil
    if #effects > 1 then
      result, rest, why = apply_all(effects)
    end
    local marks, _, _, _, key_len, lane_len = byte(entry, STAMP + ID + 2, STAMP + HEADER)
    if not result then
      bury_unfinished(decode(entry, STAMP), entry, rest, why)
      dead[#dead + 1] = id
    else
      if marks + key_len + lane_len > 0 then
        report = discard(q, decode(entry, STAMP), 'done', result) .. report
      end
      epitaphs[#epitaphs + 1] = epitaph('d', entry, report, result)
    end
  end
end

if #ended > 0 then
  call('HDEL', q.running, unpack(ended))
end
if #epitaphs > 0 then
  remember(q, epitaphs)
  call('HINCRBY', q.meta, 'done', #epitaphs)
end
for token in string.gmatch(ended_leases, '......') do
  call('ZREM', q.leases, token)
  call('HDEL', q.holders, 'batch' .. token)
end
return dead
