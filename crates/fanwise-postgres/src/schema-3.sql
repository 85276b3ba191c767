-- Resources now name their home shard, which an earlier release would overlook. So none of its nodes may be a member.

DO $$
DECLARE
    running text;
BEGIN
    -- A node that was killed a moment ago still has a lease. One that lives renews it.
    LOOP
        DELETE FROM fanwise.nodes WHERE renewed <= clock_timestamp() - interval '5 s';
        EXIT WHEN NOT EXISTS (SELECT FROM fanwise.nodes);
        running := (SELECT string_agg(address, ', ') FROM fanwise.nodes WHERE renewed > now());
        IF running IS NOT NULL THEN
            RAISE 'an earlier release still runs at %; stop all its nodes, then start this one', running;
        END IF;
        PERFORM pg_sleep(0.1);
    END LOOP;
END $$;

-- It has no default, so a node of an earlier release that wakes up cannot join again.
ALTER TABLE fanwise.nodes ADD schema_version integer NOT NULL;
