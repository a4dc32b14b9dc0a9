"""The Lua scripts that make each write, and each read of several keys, atomic.

``ARGV[1]`` is always the key prefix. Under it:

=======================  ======================================================================
``task:ID``              hash: the row, and the names of the indexes that it is in
``log:ID``               stream: one entry for each event, with the id ``SEQ-0``
``outline:ID``           sorted set: the sequence numbers of the events that are not artifacts
``notes:ID``             hash: private values
``keys:ID``              set: the task's receipts
``receipt:KEY``          string: JSON
``hooks:ID``             hash: a webhook's key to its progress, in JSON
``configs:ID``           hash: a webhook's key to its config
``index:NAME``           sorted set, by text: ``UPDATED:ID`` for a caller, context, state or phase
``due:AGENT``            sorted set, by time: ``ORIGIN ID KEY``
``workers``              hash: a process to ``EXPIRES SUSPECT``
``changes``              channel: ``ID SEQ FENCE``
=======================  ======================================================================
"""

from typing import Final

_COMMON: Final = """
local prefix = ARGV[1]

local function now()
  local time = redis.call('TIME')
  return time[1] * 1000 + math.floor(time[2] / 1000)
end

-- Numbers in a webhook are strings: cjson would round them.
local function due_member(hook) return hook.origin .. ' ' .. hook.task_id .. ' ' .. hook.key end

local function save_hook(hook)
  redis.call('HSET', prefix .. 'hooks:' .. hook.task_id, hook.key, cjson.encode(hook))
  if hook.due == '' then
    redis.call('ZREM', prefix .. 'due:' .. hook.agent, due_member(hook))
  else
    redis.call('ZADD', prefix .. 'due:' .. hook.agent, hook.due, due_member(hook))
  end
end

local function drop_hook(id, key)
  local stored = redis.call('HGET', prefix .. 'hooks:' .. id, key)
  if not stored then return end
  local hook = cjson.decode(stored)
  redis.call('ZREM', prefix .. 'due:' .. hook.agent, due_member(hook))
  redis.call('HDEL', prefix .. 'hooks:' .. id, key)
  redis.call('HDEL', prefix .. 'configs:' .. id, key)
end

local function put_hook(hook, config)
  local stored = redis.call('HGET', prefix .. 'hooks:' .. hook.task_id, hook.key)
  local old = stored and cjson.decode(stored)
  if old and (hook.sending == '0' or hook.sending ~= old.delivered) then
    hook.delivered, hook.sending = old.delivered, old.sending
  end
  drop_hook(hook.task_id, hook.key)
  save_hook(hook)
  redis.call('HSET', prefix .. 'configs:' .. hook.task_id, hook.key, config)
end

local function unlist(task)
  local listed = redis.call('HMGET', task, 'indexes', 'position')
  for index in string.gmatch(listed[1] or '', '%S+') do
    redis.call('ZREM', prefix .. 'index:' .. index, listed[2])
  end
end
"""


def _script(body: str, flags: str = "") -> str:
    # With a shebang, Redis refuses a script up front when memory is full, never halfway through.
    return f"#!lua{flags}\n{_COMMON}{body}"


_READ_ONLY: Final = " flags=no-writes"
_FREES_MEMORY: Final = " flags=allow-oom"

#: ARGV: the change in JSON, then the bodies of its entries, its notes and its webhook's config.
COMMIT: Final = _script("""
local change = cjson.decode(ARGV[2])
local id = change.id
local task = prefix .. 'task:' .. id
local held = redis.call('HMGET', task, 'fence', 'seq')
if (held[1] or '') ~= change.expect then return false end
if held[2] and change.after ~= '' and held[2] ~= change.after then return false end
if change.receipt_key then
  if not redis.call('SET', prefix .. 'receipt:' .. change.receipt_key, change.receipt, 'NX') then
    return false
  end
  redis.call('SADD', prefix .. 'keys:' .. id, change.receipt_key)
end

local log, outline = prefix .. 'log:' .. id, prefix .. 'outline:' .. id
local notes = prefix .. 'notes:' .. id
if change.compacts then redis.call('UNLINK', log, outline, notes) end
local seq, argument = tonumber(held[2] or 0), 3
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
if change.webhook then put_hook(change.webhook, ARGV[argument]) end

unlist(task)
for index in string.gmatch(change.indexes, '%S+') do
  redis.call('ZADD', prefix .. 'index:' .. index, 0, change.position)
end
redis.call('HSET', task, 'row', change.row, 'seq', seq, 'fence', change.fence,
  'scope', change.scope, 'indexes', change.indexes, 'position', change.position)

if held[1] and #change.states > 0 and not change.compacts then
  for _, stored in ipairs(redis.call('HVALS', prefix .. 'hooks:' .. id)) do
    local hook = cjson.decode(stored)
    if hook.due == '' then
      hook.due = change.now
      save_hook(hook)
    end
  end
  redis.call('PUBLISH', prefix .. 'changes', id .. ' ' .. seq .. ' ' .. change.fence)
end
return seq
""")

#: ARGV: task ids.
DELETE: Final = _script(
    """
for argument = 2, #ARGV do
  local id = ARGV[argument]
  unlist(prefix .. 'task:' .. id)
  for _, key in ipairs(redis.call('HKEYS', prefix .. 'hooks:' .. id)) do drop_hook(id, key) end
  for _, key in ipairs(redis.call('SMEMBERS', prefix .. 'keys:' .. id)) do
    redis.call('UNLINK', prefix .. 'receipt:' .. key)
  end
  for _, kind in ipairs({'task:', 'log:', 'outline:', 'notes:', 'keys:'}) do
    redis.call('UNLINK', prefix .. kind .. id)
  end
end
""",
    _FREES_MEMORY,
)

#: ARGV: a task id, the sequence number to read after, limits in entries and in bytes, and 1 for
#: artifacts too. Returns each entry's sequence number, state and body, in one flat list.
ENTRIES: Final = _script(
    """
local log, outline = prefix .. 'log:' .. ARGV[2], prefix .. 'outline:' .. ARGV[2]
local page, seq, room = {}, ARGV[3], tonumber(ARGV[5])
for count = 1, tonumber(ARGV[4]) do
  local start = seq + 1
  if ARGV[6] ~= '1' then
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
""",
    _READ_ONLY,
)

#: ARGV: an index, then the rest of a ZRANGE.
ROWS: Final = _script(
    """
local rows = {}
local positions = redis.call('ZRANGE', prefix .. 'index:' .. ARGV[2], unpack(ARGV, 3))
for index, position in ipairs(positions) do
  local id = string.match(position, ':(.*)')
  rows[index] = redis.call('HMGET', prefix .. 'task:' .. id, 'row', 'seq')
end
return rows
""",
    _READ_ONLY,
)

#: ARGV: a process, its lease in milliseconds.
RENEW: Final = _script(
    "redis.call('HSET', prefix .. 'workers', ARGV[2], string.format('%d 0', now() + ARGV[3]))",
    _FREES_MEMORY,
)

#: ARGV: the grace in milliseconds.
LIVING: Final = _script(
    """
local living, workers = {}, redis.call('HGETALL', prefix .. 'workers')
for index = 1, #workers, 2 do
  local worker = workers[index]
  local expires, suspect = string.match(workers[index + 1], '(%d+) (%d)')
  local expired = tonumber(expires) < now()
  if expired and suspect == '1' then
    redis.call('HDEL', prefix .. 'workers', worker)
  else
    if expired then
      redis.call('HSET', prefix .. 'workers', worker, string.format('%d 1', now() + ARGV[2]))
    end
    table.insert(living, worker)
  end
end
return living
""",
    _FREES_MEMORY,
)

#: ARGV: a webhook in JSON, its config, the most that a task may have.
PUT_WEBHOOK: Final = _script("""
local hook = cjson.decode(ARGV[2])
local hooks = prefix .. 'hooks:' .. hook.task_id
local others = redis.call('HLEN', hooks) - redis.call('HEXISTS', hooks, hook.key)
if others >= tonumber(ARGV[4]) then return 0 end
if redis.call('EXISTS', prefix .. 'task:' .. hook.task_id) == 1 then put_hook(hook, ARGV[3]) end
return 1
""")

#: ARGV: a webhook in JSON, the fence it must have, the time.
UPDATE_WEBHOOK: Final = _script("""
local hook = cjson.decode(ARGV[2])
local stored = redis.call('HGET', prefix .. 'hooks:' .. hook.task_id, hook.key)
if not stored or cjson.decode(stored).fence ~= ARGV[3] then return 0 end
local head = redis.call('HGET', prefix .. 'task:' .. hook.task_id, 'seq')
if hook.due == '' and tonumber(head) > tonumber(hook.delivered) then hook.due = ARGV[4] end
save_hook(hook)
return 1
""")

#: ARGV: a task id, a webhook's key.
DELETE_WEBHOOK: Final = _script("drop_hook(ARGV[2], ARGV[3])", _FREES_MEMORY)
