-- Running -> done, applying each job's effects; or running -> blocked, if one is refused.
--
-- KEYS   the queue, then the other queues that effects name
-- ARGV   the name of each queue in KEYS; the tokens (joined) of leases that end with this call; a
--        number of versions, with each one's jobs and their microseconds; the jobs' fences (joined);
--        their ids; then for each job that has effects or a report: its place in that list, the
--        effects, those that the tenant's checks have refused and why, 1 if they hold a
--        secret, and the report
-- Reply  the ids of jobs that became blocked
--
-- A job without the current fence is passed over, so repeating the call does nothing.

local queues = {}
for n = 1, #KEYS / QUEUE_KEYS do
  queues[next_arg()] = queue(n)
end
local q = queues[ARGV[1]]
local ended_leases = next_arg()
local versions = {}
for i = 1, tonumber(next_arg()) do
  versions[i] = { version = next_arg(), done = next_arg(), micros = next_arg() }
end
local fences = next_arg()
local first_id, count = cursor + 1, #fences / FENCE
local entries = count > 0 and call('HMGET', q.running, unpack(ARGV, first_id, cursor + count))
cursor = cursor + count

local acks = {} -- by place in the list, for the jobs that have effects or a report
while more_args() do
  local place = tonumber(next_arg())
  acks[place] = {
    effects = next_arg(), refused = next_arg(), why = next_arg(),
    holds_secret = next_arg() == '1', report = next_arg(),
  }
end

local is_full = proceed_when_full(q)

local function apply(verb, fields)
  if verb == 'W' then
    call(unpack(fields))
  elseif verb == 'E' then
    local target, id = queues[fields[1]], fields[2]
    local function identify(due)
      return id, new_position(target, id, due)
    end
    add_job(target, identify, 0, unpack(fields, 3))
  elseif verb == 'C' then
    local job = waiting_with_key(queues[fields[1]], fields[2])
    if job then
      finish(queues[fields[1]], job, CANCEL)
    end
  end
end

-- Cuts an error at the first value that it quotes, which may be a secret.
local function unquoted(why)
  return (string.gsub(why, ' [\'"].*', ' (secret)'))
end

-- Returns the job's result; or nil, the effects that remain, and why the first of them was refused.
local function apply_all(effects, holds_secret)
  local result, at = '', 2 -- past the byte that names the format
  while at <= #effects do
    local verb, fields, following = read_effect(effects, at)
    local ok, refusal = pcall(apply, verb, fields)
    if not ok then
      local why = type(refusal) == 'table' and refusal.err or tostring(refusal)
      local key = holds_secret and '(secret)' or string.gsub(sub(fields[2], 1, 200), '[^%w%p ]', '?')
      return nil, sub(effects, at), 'Redis refused ' .. fields[1] .. ' ' .. key .. ': ' .. why
    end
    if verb == 'R' then
      result = fields[1]
    end
    at = following
  end
  return result
end

local function block(entry, remaining, why)
  local job = decode(entry, STAMP)
  set_flag(job, COMMITTED)
  call('HSET', q.details, 'rest' .. job.id, remaining)
  local report = host_report(job.attempts + 1, (struct.unpack('>I4', entry, FENCE + 1)),
    'the job committed, but ' .. why .. '. Fix the cause and retry the job, or skip this write: '
    .. 'it resumes there and does not run the handler again')
  finish(q, job, { state = 'blocked', report = report })
end

-- An estimate of what the job's effects add to Redis, less what its end frees.
local function growth(id, entry, effects)
  return #effects - #entry - call('HSTRLEN', q.details, 'body' .. id)
end

local ended_under = {} -- how many jobs, by fence
local ended, blocked, overshoot = {}, {}, 0
local empty_ack = { effects = '', refused = '', report = '' }
-- Most jobs have no flag, key or lane. Their records are not decoded, and they share these tables.
local plain_job, done = { flags = 0, key = '', lane = '' }, { state = 'done', batch = {} }

local function complete(id, entry, is_plain, ack)
  local result, remaining, why = apply_all(ack.effects, ack.holds_secret)
  if is_full then
    overshoot = overshoot + growth(id, entry, ack.effects) - #(result or '')
  end
  if not result or ack.refused ~= '' then
    why = why or ack.why
    local format = sub(ack.effects, 1, 1)
    remaining = format .. (remaining or '') .. ack.refused
    block(entry, remaining, ack.holds_secret and unquoted(why) or why)
    blocked[#blocked + 1] = id
    return
  end
  local job = is_plain and plain_job or decode(entry, STAMP)
  job.entry, done.result, done.report = entry, result, ack.report
  finish(q, job, done)
end

for i = 1, count do
  local id, entry, fence = ARGV[first_id + i - 1], entries[i], sub(fences, (i - 1) * FENCE + 1, i * FENCE)
  local is_plain = entry and find(entry, PLAIN_HEADER, STAMP + ID + 1) and sub(entry, 1, FENCE) == fence
  if is_plain or is_owned(q, id, entry, fence) then
    ended[#ended + 1], ended_under[fence] = id, (ended_under[fence] or 0) + 1
    complete(id, entry, is_plain, acks[i] or empty_ack)
  end
end

if #ended > 0 then
  call('HDEL', q.running, unpack(ended))
end
if #done.batch > 0 then
  push_finished(q, done.batch)
  call('HINCRBY', q.meta, 'done', #done.batch)
  for _, stats in ipairs(versions) do
    call('HINCRBY', q.meta, 'done:' .. stats.version, stats.done)
    call('HINCRBY', q.meta, 'micros:' .. stats.version, stats.micros)
  end
end
if overshoot ~= 0 then
  call('HINCRBY', q.meta, 'overshoot', overshoot)
end

-- The runner has acked every job of the batch, but after a failover Redis may lack an earlier ack.
local function has_job_left(batch)
  local fence, ids = sub(batch, 1, FENCE), {}
  if (#batch - FENCE) / ID == ended_under[fence] then
    return false
  end
  for at = FENCE + 1, #batch, ID do
    ids[#ids + 1] = sub(batch, at, at + ID - 1)
  end
  for _, entry in ipairs(call('HMGET', q.running, unpack(ids))) do
    if entry and sub(entry, 1, FENCE) == fence then
      return true
    end
  end
end

-- A lease that stays runs out, and its jobs are then settled.
for token in string.gmatch(ended_leases, string.rep('.', TOKEN)) do
  local batch = call('HGET', q.holders, 'batch' .. token)
  if not (batch and has_job_left(batch)) then
    delete_lease(q, token)
  end
end
return blocked
