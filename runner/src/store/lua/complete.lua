-- Running -> done, applying each job's effects; or running -> blocked, if one is refused. With a
-- handover, the job that is next in line goes from waiting, or from its source, to running.
--
-- KEYS   the queue, then the other queues that effects name
-- ARGV   the name of each queue in KEYS; the tokens (joined) of leases that end with this call; a
--        number of versions, with each one's jobs and their microseconds; the jobs' fences (joined);
--        their ids; a number of handovers, with each one's job (its place in that list) and the
--        origin and copy of the job that is next; then for each job that has effects or a report:
--        its place, the effects, those that the tenant's checks have refused and why, 1 if they
--        hold a secret, and the report
-- Reply  {the ids of jobs that became blocked, the places of those whose handover took place, 1 if
--        a handover has left a job running}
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
  versions[i] = { version = next_arg(), acked = tonumber(next_arg()), micros = next_arg() }
end
local fences = next_arg()
local first_id, count = cursor + 1, #fences / FENCE
local entries = count > 0 and call('HMGET', q.running, unpack(ARGV, first_id, cursor + count))
cursor = cursor + count

local handovers = {} -- by place in the list
for _ = 1, tonumber(next_arg()) do
  local place = tonumber(next_arg())
  handovers[place] = { origin = next_arg(), member = next_arg() }
end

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

local ended_under = {} -- how many of a lease's places are empty now, by fence
local done_by_version = {}
local ended, blocked, overshoot = {}, {}, 0
local empty_ack = { effects = '', refused = '', report = '' }
-- Most jobs have no flag, key or lane. Their records are not decoded, and they share these tables.
local plain_job, done = { flags = 0, key = '', lane = '' }, { state = 'done', batch = {} }

-- Returns whether the job is done.
local function complete(id, entry, job, ack)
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
    return false
  end
  job.entry, done.result, done.report = entry, result, ack.report
  finish(q, job, done)
  local version = sub(entry, FENCE + 1, STAMP)
  done_by_version[version] = (done_by_version[version] or 0) + 1
  return true
end

-- The jobs that handovers have started, by id. Most end within this call, so they are written to
-- `running` only at its end. Each has its `entry`, and the `token` and `place` that it has in its lease.
local started, handed_over, left_running = {}, {}, 0

local function start_next(before, place, handover)
  local job, token = hand_over(q, before, handover.origin, handover.member)
  if job then
    job.entry, job.token, job.place = sub(before.entry, 1, STAMP) .. encode(job), token, place
    started[job.id] = job
  end
  return job ~= nil
end

-- For a call that is repeated. The job is written again, so that the runner can wait for a replica.
local function has_started(fence, handover)
  local id = sub(handover.member, POSITION + 1, POSITION + ID)
  local entry = call('HGET', q.running, id)
  if entry and sub(entry, 1, FENCE) == fence then
    call('HSET', q.running, id, entry)
    left_running = 1
    return true
  end
end

for i = 1, count do
  local id, fence = ARGV[first_id + i - 1], sub(fences, (i - 1) * FENCE + 1, i * FENCE)
  local job, handover, is_handed_over = started[id], handovers[i], false
  local entry = job and job.entry or entries[i]
  local is_plain = entry and find(entry, PLAIN_HEADER, STAMP + ID + 1) and sub(entry, 1, FENCE) == fence
  if is_plain or is_owned(q, id, entry, fence) then
    if job then
      started[id] = nil
    else
      ended[#ended + 1], job = id, is_plain and plain_job or decode(entry, STAMP)
    end
    is_handed_over = complete(id, entry, job, acks[i] or empty_ack)
      and handover and not is_full and start_next(job, job.place or id, handover)
    if not is_handed_over then
      ended_under[fence] = (ended_under[fence] or 0) + 1
    end
  elseif handover then
    is_handed_over = has_started(fence, handover)
  end
  handed_over[#handed_over + 1] = is_handed_over and i or nil
end

for id, job in pairs(started) do
  local batch = call('HGET', q.holders, 'batch' .. job.token)
  local first, last = find(batch, job.place, FENCE + 1, true)
  call('HSET', q.holders, 'batch' .. job.token, sub(batch, 1, first - 1) .. id .. sub(batch, last + 1))
  call('HSET', q.running, id, job.entry)
  left_running = 1
end
if #ended > 0 then
  call('HDEL', q.running, unpack(ended))
end
if #done.batch > 0 then
  push_finished(q, done.batch)
  call('HINCRBY', q.meta, 'done', #done.batch)
  for _, stats in ipairs(versions) do
    local jobs = done_by_version[pack('>I4', stats.version)] or 0
    call('HINCRBY', q.meta, 'done:' .. stats.version, jobs)
    call('HINCRBY', q.meta, 'micros:' .. stats.version, math.floor(stats.micros * jobs / stats.acked))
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
return { blocked, handed_over, left_running }
