-- A commit is now only inserted, so that it costs the same while an open snapshot keeps old rows from being removed.

DROP FUNCTION fanwise.commit;
ALTER TABLE fanwise.fences DROP commits;

-- Each shard's recent commits, which hold the writes that fanwise.records does not have yet.
-- An id has its shard above bit 56 and counts without gaps. A commit takes as many rows as it needs pages.
CREATE TABLE fanwise.commits (
    id bigint PRIMARY KEY,
    checksum bigint NOT NULL,
    content bytea NOT NULL
) WITH (
    autovacuum_vacuum_cost_delay = 0,
    vacuum_truncate = false
);
ALTER TABLE fanwise.commits ALTER content SET STORAGE PLAIN;

-- As before, but assignments cost less than a query.
CREATE OR REPLACE FUNCTION fanwise.guard() RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    setting text;
BEGIN
    setting := set_config('lock_timeout', '3500ms', true);
    setting := set_config('idle_in_transaction_session_timeout', '2s', true);
    setting := set_config('synchronous_commit',
        CASE current_setting('synchronous_commit') WHEN 'remote_apply' THEN 'remote_apply' ELSE 'on' END, true);
    RETURN true;
END $$;

-- One commit for each of several shards. Returns the shards that now end with theirs.
-- A commit is stored if its epoch is the fence's, and its shard ends with the row that it follows.
-- The latest commit may come twice, which is how a node settles an outcome that it did not hear.
-- The plans are kept, so they must not be made for a table that happens to be small.
CREATE FUNCTION fanwise.append(
    shards integer[], epochs bigint[], follows bigint[], ids bigint[], checksums bigint[], contents bytea[]
) RETURNS integer[] LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET plan_cache_mode = force_generic_plan SET jit = off AS $$
DECLARE
    is_guarded boolean := fanwise.guard();
    owned integer[];
    written integer;
BEGIN
    -- The lock keeps a later lease out until this transaction ends, and makes no new version of the row.
    owned := ARRAY(
        SELECT shard FROM fanwise.fences
        WHERE shard = ANY (shards) AND epoch = epochs[array_position(shards, shard)] FOR NO KEY UPDATE
    );
    INSERT INTO fanwise.commits
    SELECT * FROM (SELECT unnest(ids) AS id, unnest(checksums), unnest(contents)) AS new
    WHERE (new.id >> 56)::integer = ANY (owned) AND follows[array_position(shards, (new.id >> 56)::integer)] = greatest(
        new.id >> 56 << 56,
        (SELECT old.id FROM fanwise.commits AS old WHERE old.id < (new.id >> 56) + 1 << 56 ORDER BY old.id DESC LIMIT 1)
    );
    GET DIAGNOSTICS written = ROW_COUNT;
    IF written = cardinality(ids) THEN
        RETURN owned;
    END IF;
    RETURN ARRAY(
        SELECT shard FROM unnest(owned) AS shard
        WHERE (SELECT max(id) FROM fanwise.commits WHERE id < shard::bigint + 1 << 56)
            = (SELECT max(id) FROM unnest(ids) AS id WHERE id >> 56 = shard)
    );
END $$;

-- For the shards that passed fanwise.append in the same statement: changes their records, and drops the ranges of
-- commits that this makes needless. Repeating it changes nothing.
CREATE FUNCTION fanwise.fold(
    passed integer[], firsts bigint[], lasts bigint[], deleted bytea[], keys bytea[], checksums bigint[], contents bytea[]
) RETURNS integer[] LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET plan_cache_mode = force_generic_plan SET jit = off AS $$
BEGIN
    FOR place IN 1 .. cardinality(firsts) LOOP
        IF (firsts[place] >> 56)::integer = ANY (passed) THEN
            DELETE FROM fanwise.commits WHERE id BETWEEN firsts[place] AND lasts[place];
        END IF;
    END LOOP;
    IF cardinality(deleted) > 0 THEN
        DELETE FROM fanwise.records WHERE key = ANY (deleted) AND get_byte(key, 0) = ANY (passed);
    END IF;
    INSERT INTO fanwise.records
    SELECT * FROM (SELECT unnest(keys) AS key, unnest(checksums), unnest(contents)) AS put
    WHERE get_byte(put.key, 0) = ANY (passed)
    ON CONFLICT (key) DO UPDATE SET checksum = excluded.checksum, value = excluded.value;
    RETURN passed;
END $$;
