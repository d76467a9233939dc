-- The journal's atomic operations. ARGV is the operation's name, the shop id, the highest head that the caller has seen,
-- the run_id of the server that reported it, then the operation's arguments.
-- A row's content is opaque to this script. A manifest member is `OFFSET:CONTENT`, which makes it unique.
-- In the `shop` hash, the field `identity` is the shop id and `edition` is the manifest version.
local shop, tail, manifest, ids, runs, lock = unpack(KEYS)
local name, shop_id, seen_head, seen_run_id = ARGV[1], ARGV[2], tonumber(ARGV[3]), ARGV[4]
local args = {}
for index = 5, #ARGV do
    args[index - 4] = ARGV[index]
end
local operations = {}

local function put_manifest_row(offset, content)
    redis.call('ZADD', manifest, offset, string.format('%d:', offset) .. content)
end

local function assign_offset()
    return redis.call('HINCRBY', shop, 'head', 1)
end

local function get_number(field)
    return tonumber(redis.call('HGET', shop, field)) or 0
end

-- A server may start from an older copy of its data. On each start, `runs` records the head that the previous run
-- had reached in this copy, and appends are rejected until a client has compared the journal with the archive.
local function register_run()
    local info = redis.pcall('INFO', 'server')
    local run_id = type(info) == 'string' and string.match(info, 'run_id:(%x+)') or 'unknown'
    local previous_run_id = redis.call('HGET', shop, 'run_id')
    if previous_run_id ~= run_id then
        redis.call('HDEL', shop, 'verified') -- See `commit`: a deletion must be the first write.
        redis.call('HSET', runs, previous_run_id or 'unknown', get_number('head'))
        redis.call('HSET', shop, 'run_id', run_id)
    end
    return run_id
end

-- A caller that is behind the last recovery will read its record, and then rebuild its state.
local function has_lost_records(run_id)
    local kept_head = seen_run_id == run_id and get_number('head') or tonumber(redis.call('HGET', runs, seen_run_id))
    return seen_head > (kept_head or 0) and seen_head >= get_number('min_head')
end

-- args: head, format, manifest version, then pairs of offset and content.
function operations.create()
    for index = 4, #args, 2 do
        put_manifest_row(args[index], args[index + 1])
    end
    redis.call('HSET', shop, 'identity', shop_id, 'head', args[1], 'format', args[2], 'edition', args[3])
    redis.call('HSET', shop, 'tail_bytes', 0)
end

function operations.mark_verified()
    if redis.call('HEXISTS', shop, 'verified') == 0 then
        redis.call('HDEL', shop, 'verified') -- See `commit`: a deletion must be the first write.
        redis.call('HSET', shop, 'verified', 1)
    end
end

function operations.get_status()
    local counters = redis.call('HMGET', shop, 'head', 'edition', 'tail_bytes')
    return {counters, redis.call('XLEN', tail), redis.call('XRANGE', tail, '-', '+', 'COUNT', 1)}
end

-- args: the first offset to return.
function operations.read_from()
    if get_number('head') >= tonumber(args[1]) then
        return {redis.call('ZRANGEBYSCORE', manifest, args[1], '+inf'), redis.call('XRANGE', tail, args[1], '+')}
    end
end

function operations.read_manifest()
    return {redis.call('HGET', shop, 'edition'), redis.call('ZRANGE', manifest, 0, -1)}
end

-- args: content, the expected manifest version or '', then event ids.
-- Returns nil if the row was appended, and otherwise those of the ids that the tail has.
function operations.append()
    local known_ids = {}
    local manifest_version, is_verified = unpack(redis.call('HMGET', shop, 'edition', 'verified'))
    if not is_verified or (args[2] ~= '' and args[2] ~= manifest_version) then
        return known_ids
    end
    for index = 3, #args do
        if redis.call('ZSCORE', ids, args[index]) then
            known_ids[#known_ids + 1] = args[index]
        end
    end
    if #known_ids > 0 then
        return known_ids
    end
    local offset = assign_offset()
    redis.call('XADD', tail, string.format('%d-0', offset), 'row', args[1])
    redis.call('HINCRBY', shop, 'tail_bytes', #args[1])
    for index = 3, #args do
        redis.call('ZADD', ids, offset, args[index])
    end
end

-- args: the lock's token, the offset to trim to, min_head, min_manifest_version, then triples of an action ('drop',
-- 'put' or 'add'), an offset and content.
function operations.commit()
    if redis.call('GET', lock) ~= args[1] then
        return redis.error_reply('ERR lost the lock `files`: its lease expired')
    end
    -- A deletion comes first: a server that is out of memory rejects a script only if its first write can allocate.
    redis.call('ZREMRANGEBYSCORE', ids, 0, args[2])
    if args[2] ~= '0' then
        -- XTRIM would only mark entries as deleted, and their bytes would reach the server's files again.
        local kept_entries, tail_bytes = redis.call('XRANGE', tail, '(' .. args[2] .. '-0', '+'), 0
        redis.call('DEL', tail)
        for _, entry in ipairs(kept_entries) do
            redis.call('XADD', tail, entry[1], 'row', entry[2][2])
            tail_bytes = tail_bytes + #entry[2][2]
        end
        redis.call('HSET', shop, 'tail_bytes', tail_bytes)
    end
    if tonumber(args[3]) > get_number('head') then
        redis.call('HSET', shop, 'head', args[3], 'min_head', args[3])
    end
    if tonumber(args[4]) > get_number('edition') then
        redis.call('HSET', shop, 'edition', args[4])
    end
    for index = 5, #args, 3 do
        local action, offset, content = args[index], args[index + 1], args[index + 2]
        if action == 'drop' then
            redis.call('ZREMRANGEBYSCORE', manifest, offset, offset)
        else
            put_manifest_row(action == 'add' and assign_offset() or offset, content)
        end
    end
    redis.call('HINCRBY', shop, 'edition', 1)
end

-- Compare-and-swap. args: the expected token, the new token, the lease in milliseconds. '' stands for a free lock.
-- Returns 1 if the lock had the expected token.
function operations.swap_lock()
    if (redis.call('GET', lock) or '') ~= args[1] then
        return 0
    end
    redis.call('DEL', lock) -- See `commit`: the compaction that frees memory needs this lock.
    if args[2] ~= '' then
        redis.call('SET', lock, args[2], 'PX', args[3])
    end
    return 1
end

if name ~= 'swap_lock' and redis.call('HGET', shop, 'identity') ~= (name ~= 'create' and shop_id) then
    return redis.error_reply('ERR the database has another shop or none: after data loss, run `reshelf recover SHOP`')
end
-- The reply is 1 if the caller has seen records that are lost, the head, the run_id and the operation's result.
if name == 'swap_lock' or name == 'create' then
    return {0, 0, '', operations[name]() or false}
elseif name == 'read_from' and seen_head == get_number('head') and seen_head < tonumber(args[1]) then
    return {0, 0, '', false} -- Most requests find no new record, and skip the cost of INFO.
end
local run_id = register_run()
if has_lost_records(run_id) then
    return {1, 0, '', false}
end
local result = operations[name]() or false
return {0, get_number('head'), run_id, result}
