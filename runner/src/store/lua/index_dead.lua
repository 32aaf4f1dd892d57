-- Adds dead letters to the index, and lists the next that it lacks.
--
-- KEYS   the queue, then the index
-- ARGV   for each letter of the last reply its id, its time of death and its group
-- Reply  for each of the next letters {id, time of death, error}

local q = queue(1)
local STEP = 250

local given = {}
while more_args() do
  local id, died, group = next_arg(), tonumber(next_arg()), next_arg()
  given[id] = { died = died, group = group }
end

-- The letters from this rank on, as pairs of an id and a time.
local function letters(first, count)
  return call('ZRANGE', q.dead, first, first + count - 1, 'WITHSCORES')
end

local function is_indexed(rank)
  local id, died = unpack(letters(rank, 1))
  local place = id and call('HGET', indexed, id)
  return place and sub(place, GROUP + 1) == pack('>I6', tonumber(died))
end

-- A runner of layout 1 removes letters and leaves the index as it is. A clock that has been set back
-- files new ones among the old. Either way the index is built again.
local count = call('HLEN', indexed)
if count > 0 and (not is_indexed(count - 1) or is_indexed(count)) then
  call('UNLINK', index, indexed, groups)
  count = 0
end

if next(given) then
  proceed_when_full(q)
  local found = letters(count, STEP)
  for i = 1, #found, 2 do
    local id, letter = found[i], given[found[i]]
    if not letter or letter.died ~= tonumber(found[i + 1]) then
      break
    end
    local record = call('HGET', q.details, 'dead' .. id) or ''
    add_to_index(is_record(record, 0) and decode(record, 0) or { id = id, key = '' }, letter.group, letter.died)
    count = count + 1
  end
end

local found, lacking = letters(count, STEP), {}
for i = 1, #found, 2 do
  local id, died = found[i], tonumber(found[i + 1])
  -- Another letter may yet die within this millisecond, and sort before this one.
  if died == now then
    break
  end
  lacking[#lacking + 1] = { id, died, call('HGET', q.details, 'cause' .. id) or '' }
end
return lacking
