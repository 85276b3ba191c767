-- Applied to the first database when the cluster is encrypted. It is no migration, since other clusters never get it.

-- A fanwise without encryption counts this row as a migration that it does not know, and refuses to start.
INSERT INTO fanwise.migrations VALUES (0);

-- Neither column has a default, so a node that is already running without a key can neither join nor edit the catalog.
-- The ids of the node's keys, the current one first. Adding it fails if there is a member.
ALTER TABLE fanwise.nodes ADD key_ids bytea NOT NULL;
ALTER TABLE fanwise.editions ADD key_id bytea NOT NULL DEFAULT '';
ALTER TABLE fanwise.editions ALTER key_id DROP DEFAULT;
