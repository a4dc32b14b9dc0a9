"""The Lua scripts that make each write, and each read of several keys, atomic.

``ARGV[1]`` is always the key prefix. Under it:

=======================  ======================================================================
``task:ID``              hash: the row, the indexes that it is in, and its timer's set and note
``log:ID``               stream: one entry for each event, with the id ``SEQ-0``
``outline:ID``           sorted set: the sequence numbers of the events that are not artifacts
``notes:ID``             hash: private values
``keys:ID``              set: the task's receipts
``receipt:KEY``          string: JSON
``hooks:ID``             hash: a webhook's key to its progress, in JSON
``configs:ID``           hash: a webhook's key to its config
``index:NAME``           sorted set, by text: ``UPDATED:ID`` for a caller, context, state or phase
``waiting:AGENT``        sorted set, by text: ``LANE:UPDATED:ID`` for each waiting turn
``due:AGENT``            sorted set, by time: ``ORIGIN ID KEY``
``timers:AGENT``         sorted set, by time: the ``ID`` of each parked task
``workers``              hash: a process to ``EXPIRES SUSPECT``
``counters``             hash: the metrics' counters, by name
``changes``              channel: ``ID SEQ FENCE``
=======================  ======================================================================

Redis lets a script touch only the keys that it was given, but which indexes hold a task is itself
stored. So a script that writes first looks up each such key with ``given``. If any is missing, it
writes nothing and replies with their names, and ``Server.run`` calls it again with those too.
"""

from typing import Final

from ..records import Kind, Phase

#: A script about one task is given that task's key of each of these kinds first, in this order.
TASK_KEYS: Final = ("task", "hooks", "configs", "log", "outline", "notes", "keys")

_OF_A_TASK: Final = """
local prefix = ARGV[1]
local task, hooks, configs, log, outline, notes, receipts = unpack(KEYS, 1, 7)

local by_name, missing = {}, {}
for _, key in ipairs(KEYS) do by_name[string.sub(key, #prefix + 1)] = key end

local function given(name)
  if not by_name[name] then table.insert(missing, name) end
  return by_name[name]
end

local function given_indexes(names)
  local keys = {}
  for name in string.gmatch(names or '', '%S+') do keys[#keys + 1] = given('index:' .. name) end
  return keys
end

-- Numbers in a webhook are strings: cjson would round them.
local function read_hook(stored)
  if not stored then return nil end
  local hook = cjson.decode(stored)
  given('due:' .. hook.agent)
  return hook
end

local function all_hooks()
  local all = redis.call('HVALS', hooks)
  for index, stored in ipairs(all) do all[index] = read_hook(stored) end
  return all
end

local function due_member(hook) return hook.origin .. ' ' .. hook.task_id .. ' ' .. hook.key end

local function save_hook(hook)
  redis.call('HSET', hooks, hook.key, cjson.encode(hook))
  if hook.due == '' then
    redis.call('ZREM', given('due:' .. hook.agent), due_member(hook))
  else
    redis.call('ZADD', given('due:' .. hook.agent), hook.due, due_member(hook))
  end
end

local function drop_hook(hook)
  redis.call('ZREM', given('due:' .. hook.agent), due_member(hook))
  redis.call('HDEL', hooks, hook.key)
  redis.call('HDEL', configs, hook.key)
end

local function has_room_for(hook, most)
  return redis.call('HLEN', hooks) - redis.call('HEXISTS', hooks, hook.key) < tonumber(most)
end

local function put_hook(hook, config)
  local old = read_hook(redis.call('HGET', hooks, hook.key))
  if old then
    if hook.sending == '0' or hook.sending ~= old.delivered then
      hook.delivered, hook.sending = old.delivered, old.sending
    end
    drop_hook(old)
  end
  save_hook(hook)
  redis.call('HSET', configs, hook.key, config)
end
"""

# A row of stored format 2 names no lane.
_IN_LINE: Final = f"""
local function place_in_line(indexes, lane, position)
  local agent = string.match((indexes or '') .. ' ', '^(%x+):phase:{Phase.WAITING:d} ')
  if not agent then return end
  return given('waiting:' .. agent), (lane or '{Kind.UNSORTED}') .. ':' .. position
end
"""

_NOW: Final = """
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
"""

_BELL: Final = """
local function is_open(indexes, open_phases)
  local phase = string.match(indexes or '', ':phase:(%d+)')
  return phase and string.find(open_phases, ' ' .. phase .. ' ', 1, true)
end

local function has_come(awaits, its_notes)
  local rings = string.match(awaits, '^bell>(%d+)$')
  if not rings then return redis.call('HEXISTS', its_notes, awaits) == 1 end
  return tonumber(redis.call('HGET', its_notes, 'bell') or 0) >= tonumber(rings)
end

local function ring(id, its_notes, timers, awaits, count)
  redis.call('HINCRBY', its_notes, 'bell', count)
  if timers and has_come(awaits, its_notes) then redis.call('ZADD', timers, 0, id) end
end
"""

# With a shebang, Redis refuses a script up front when memory is full, never halfway through.
_WRITES: Final = "#!lua\n"
_FREES_MEMORY: Final = "#!lua flags=allow-oom\n"
_READ_ONLY: Final = "#!lua flags=no-writes\n"

# fmt: off
#: ARGV: the change in JSON, then the bodies of its entries, its notes and its webhooks' configs.
COMMIT: Final = _WRITES + _OF_A_TASK + _IN_LINE + _BELL + """
local change = cjson.decode(ARGV[2])
local held = redis.call('HMGET', task, 'fence', 'seq', 'indexes', 'position', 'timers', 'lane')
if (held[1] or '') ~= change.expect then return false end
if held[2] and change.after ~= '' and held[2] ~= change.after then return false end
if change.webhook and not has_room_for(change.webhook, change.most_webhooks) then return false end

local old_indexes, new_indexes = given_indexes(held[3]), given_indexes(change.indexes)
local old_line, old_place = place_in_line(held[3], held[6], held[4])
local new_line, new_place = place_in_line(change.indexes, change.lane, change.position)
local receipt = change.receipt_key and given('receipt:' .. change.receipt_key)
local watching = all_hooks()
for _, hook in ipairs(change.webhooks or {}) do given('due:' .. hook.agent) end
local old_timers = held[5] and given(held[5])
local parent = change.parent and redis.call(
  'HMGET', given('task:' .. change.parent), 'indexes', 'timers', 'awaits')
local parents_timers = parent and parent[2] and given(parent[2])
if #missing > 0 then return table.concat(missing, ' ') end

for _, limit in ipairs(change.limits or {}) do
  local used = 0
  for name, sign in pairs(limit[1]) do
    used = used + sign * redis.call('ZCARD', given('index:' .. name))
  end
  if used >= limit[2] then return false end
end
if change.since then
  local context = given('index:' .. change.context)
  for _, place in ipairs(redis.call('ZRANGE', context, '[' .. change.since, '+', 'BYLEX')) do
    if string.sub(place, #change.since + 1) > change.id then return false end
  end
end

if receipt then
  if not redis.call('SET', receipt, change.receipt, 'NX') then return false end
  redis.call('SADD', receipts, change.receipt_key)
end

if change.compacts then redis.call('UNLINK', log, outline, notes) end
local seq, argument = tonumber(held[2] or change.after) or 0, 3
for _, state in ipairs(change.states) do
  seq = seq + 1
  redis.call('XADD', log, seq .. '-0', 'state', state, 'body', ARGV[argument])
  if state ~= 0 then redis.call('ZADD', outline, seq, seq) end
  argument = argument + 1
end
for _, name in ipairs(change.notes) do
  redis.call('HSET', notes, name, ARGV[argument])
  argument = argument + 1
end
if change.webhooks then
  for index, hook in ipairs(change.webhooks) do put_hook(hook, ARGV[argument + index - 1]) end
  watching = all_hooks()
end

if old_timers then
  redis.call('ZREM', old_timers, change.id)
  redis.call('HDEL', task, 'timers', 'awaits')
end
if change.awaits then
  local due = has_come(change.awaits, notes) and 0 or change.due
  redis.call('ZADD', given('timers:' .. change.agent), due, change.id)
  redis.call('HSET', task, 'timers', 'timers:' .. change.agent, 'awaits', change.awaits)
end
if parent and is_open(parent[1], change.open_phases) then
  ring(change.parent, given('notes:' .. change.parent), parents_timers, parent[3], change.rings)
end

for _, index in ipairs(old_indexes) do redis.call('ZREM', index, held[4]) end
for _, index in ipairs(new_indexes) do redis.call('ZADD', index, 0, change.position) end
if old_line then redis.call('ZREM', old_line, old_place) end
if new_line then redis.call('ZADD', new_line, 0, new_place) end
redis.call('HSET', task, 'row', change.row, 'seq', seq, 'fence', change.fence, 'lane', change.lane,
  'scope', change.scope, 'indexes', change.indexes, 'position', change.position)

if held[1] and #change.states > 0 and not change.compacts then
  for _, hook in ipairs(watching) do
    if hook.due == '' then
      hook.due = change.now
      save_hook(hook)
    end
  end
  -- The user may be denied the channel. Other processes then find the commit by polling.
  if redis.acl_check_cmd('PUBLISH', prefix .. 'changes', '') then
    redis.call('PUBLISH', prefix .. 'changes', change.id .. ' ' .. seq .. ' ' .. change.fence)
  end
end
return seq
"""

#: ARGV: the task's id.
DELETE: Final = _FREES_MEMORY + _OF_A_TASK + _IN_LINE + """
local held = redis.call('HMGET', task, 'indexes', 'position', 'timers', 'lane')
local line, place = place_in_line(held[1], held[4], held[2])
local timers = held[3] and given(held[3])
local indexes, watching, used = given_indexes(held[1]), all_hooks(), {}
for _, key in ipairs(redis.call('SMEMBERS', receipts)) do
  used[#used + 1] = given('receipt:' .. key)
end
if #missing > 0 then return table.concat(missing, ' ') end

for _, index in ipairs(indexes) do redis.call('ZREM', index, held[2]) end
for _, hook in ipairs(watching) do drop_hook(hook) end
for _, receipt in ipairs(used) do redis.call('UNLINK', receipt) end
if timers then redis.call('ZREM', timers, ARGV[2]) end
if line then redis.call('ZREM', line, place) end
redis.call('UNLINK', task, log, outline, notes, receipts)
"""

#: ARGV: the task's id, the phases in which it is open, a note's name and its body.
SETTLE: Final = _WRITES + _OF_A_TASK + _BELL + """
local held = redis.call('HMGET', task, 'indexes', 'timers', 'awaits')
local timers = held[2] and given(held[2])
if #missing > 0 then return table.concat(missing, ' ') end
if not is_open(held[1], ARGV[3]) then return 0 end
if redis.call('HSETNX', notes, ARGV[4], ARGV[5]) == 0 then return 0 end
ring(ARGV[2], notes, timers, held[3], 1)
return 1
"""

CLOCK: Final = _READ_ONLY + _NOW + "return now"

#: KEYS: an agent's timers. ARGV: how many at most, and how many milliseconds to look ahead.
DUE_TIMERS: Final = _READ_ONLY + _NOW + """
local last = string.format('%d', now + ARGV[3])
return redis.call('ZRANGE', KEYS[1], '-inf', last, 'BYSCORE', 'LIMIT', 0, ARGV[2])
"""

#: KEYS: an agent's timers, then tasks. ARGV: how many milliseconds to look ahead, then the tasks'
#: ids. Returns the row, sequence number and timer of each that is still due.
DUE_ROWS: Final = _READ_ONLY + _NOW + """
local rows = {}
for index = 2, #KEYS do
  local due = redis.call('ZSCORE', KEYS[1], ARGV[index + 1])
  if due and tonumber(due) <= now + ARGV[2] then
    local held = redis.call('HMGET', KEYS[index], 'row', 'seq')
    table.insert(rows, {held[1], held[2], due})
  end
end
return rows
"""

#: KEYS: an agent's index of waiting turns, and its lanes. It lines up those of stored format 2.
LINE_UP: Final = _WRITES + f"""
if redis.call('EXISTS', KEYS[2]) == 1 then return end
for _, position in ipairs(redis.call('ZRANGE', KEYS[1], 0, -1)) do
  redis.call('ZADD', KEYS[2], 0, '{Kind.UNSORTED}:' .. position)
end
"""

#: KEYS: a task of stored format 1 or 2, then the indexes of its labels. ARGV: their names.
LABEL: Final = _WRITES + """
local held = redis.call('HMGET', KEYS[1], 'indexes', 'position')
if not held[1] or string.find(held[1], ARGV[2], 1, true) then return end
for index = 2, #KEYS do redis.call('ZADD', KEYS[index], 0, held[2]) end
redis.call('HSET', KEYS[1], 'indexes', held[1] .. ' ' .. ARGV[2])
"""

#: ARGV: a webhook in JSON, its config, the most that a task may have.
PUT_WEBHOOK: Final = _WRITES + _OF_A_TASK + """
local hook = read_hook(ARGV[2])
if #missing > 0 then return table.concat(missing, ' ') end
if not has_room_for(hook, ARGV[4]) then return 0 end
if redis.call('EXISTS', task) == 1 then put_hook(hook, ARGV[3]) end
return 1
"""

#: ARGV: a webhook in JSON, the fence it must have, the time, its config.
UPDATE_WEBHOOK: Final = _WRITES + _OF_A_TASK + """
local hook = read_hook(ARGV[2])
local old = read_hook(redis.call('HGET', hooks, hook.key))
if #missing > 0 then return table.concat(missing, ' ') end
if not old or old.fence ~= ARGV[3] then return 0 end
local head = redis.call('HGET', task, 'seq')
if hook.due == '' and tonumber(head) > tonumber(hook.delivered) then hook.due = ARGV[4] end
save_hook(hook)
redis.call('HSET', configs, hook.key, ARGV[5])
return 1
"""

#: ARGV: a webhook's key.
DELETE_WEBHOOK: Final = _FREES_MEMORY + _OF_A_TASK + """
local hook = read_hook(redis.call('HGET', hooks, ARGV[2]))
if #missing > 0 then return table.concat(missing, ' ') end
if hook then drop_hook(hook) end
"""

#: KEYS: a log and its outline. ARGV: the sequence number to read after, limits in entries and in
#: bytes, and 1 for artifacts too. Returns each entry's number, state and body, in one flat list.
ENTRIES: Final = _READ_ONLY + """
local log, outline = unpack(KEYS)
local page, seq, room = {}, ARGV[2], tonumber(ARGV[4])
for count = 1, tonumber(ARGV[3]) do
  local start = seq + 1
  if ARGV[5] ~= '1' then
    start = redis.call('ZRANGE', outline, start, '+inf', 'BYSCORE', 'LIMIT', 0, 1)[1]
  end
  local entry = start and redis.call('XRANGE', log, start, '+', 'COUNT', 1)[1]
  if not entry then break end
  room = room - #entry[2][4]
  if room < 0 and count > 1 then break end
  seq = tonumber(string.sub(entry[1], 1, -3))
  table.insert(page, seq)
  table.insert(page, tonumber(entry[2][2]))
  table.insert(page, entry[2][4])
end
return page
"""

#: KEYS: a task's notes. ARGV, to leave some out: their first character, and how the names of others
#: begin, with the most bytes that those may have. Returns names and bodies.
NOTES: Final = _READ_ONLY + """
local found = {}
for _, name in ipairs(redis.call('HKEYS', KEYS[1])) do
  local is_large = ARGV[3] and string.sub(name, 1, #ARGV[3]) == ARGV[3]
    and redis.call('HSTRLEN', KEYS[1], name) > tonumber(ARGV[4])
  if string.sub(name, 1, 1) ~= ARGV[2] and not is_large then
    table.insert(found, name)
    table.insert(found, redis.call('HGET', KEYS[1], name))
  end
end
return found
"""

#: KEYS: a task's notes. ARGV: how some of their names begin. Returns those names and their sizes.
SIZES: Final = _READ_ONLY + """
local found = {}
for _, name in ipairs(redis.call('HKEYS', KEYS[1])) do
  if string.sub(name, 1, #ARGV[2]) == ARGV[2] then
    table.insert(found, name)
    table.insert(found, redis.call('HSTRLEN', KEYS[1], name))
  end
end
return found
"""

#: KEYS: tasks. ARGV: an index. Returns the row and sequence number of each task that is in it.
ROWS: Final = _READ_ONLY + """
local rows = {}
for _, task in ipairs(KEYS) do
  local held = redis.call('HMGET', task, 'row', 'seq', 'indexes')
  if held[1] and string.find(' ' .. held[3] .. ' ', ' ' .. ARGV[2] .. ' ', 1, true) then
    table.insert(rows, {held[1], held[2]})
  end
end
return rows
"""

#: KEYS, here and below: the workers. ARGV: a process, its lease in milliseconds.
RENEW: Final = _FREES_MEMORY + _NOW + """
redis.call('HSET', KEYS[1], ARGV[2], string.format('%d 0', now + ARGV[3]))
"""

LEASES: Final = _READ_ONLY + _NOW + "return {now, redis.call('HGETALL', KEYS[1])}"

#: ARGV: a process, its lease as it was read, the grace in milliseconds.
LAPSE: Final = _FREES_MEMORY + _NOW + """
if redis.call('HGET', KEYS[1], ARGV[2]) ~= ARGV[3] then return 0 end
if string.sub(ARGV[3], -1) == '1' then return redis.call('HDEL', KEYS[1], ARGV[2]) end
redis.call('HSET', KEYS[1], ARGV[2], string.format('%d 1', now + ARGV[4]))
return 1
"""
