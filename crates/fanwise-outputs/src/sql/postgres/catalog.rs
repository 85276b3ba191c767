//! Reads a table's description from PostgreSQL's catalog.

use super::DIALECT;
use crate::sql::cell::Kind;
use crate::sql::connection::{Connection, Fault, ask};
use crate::sql::dialect::MARK;
use crate::sql::name::TableName;
use crate::sql::table::{Column, KeyPart, Table, given};

/// Each column with the type beneath its domains, and the schema of that type's `=`, which may be off the search path.
const COLUMNS: &str = "WITH RECURSIVE base (attnum, typid, typmod, has_default) AS ( \
        SELECT attnum, atttypid, atttypmod, atthasdef FROM pg_attribute \
        WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped \
        UNION ALL SELECT b.attnum, t.typbasetype, t.typtypmod, b.has_default OR t.typdefault IS NOT NULL \
        FROM base b JOIN pg_type t ON t.oid = b.typid WHERE t.typtype = 'd') \
    SELECT a.attname::text, format_type(t.oid, NULL), format_type(t.oid, -1), format_type(t.oid, b.typmod), \
        b.typmod::text, b.has_default::text, (a.attidentity <> '')::text, \
        COALESCE((SELECT pg_get_expr(d.adbin, d.adrelid) FROM pg_attrdef d \
            WHERE d.adrelid = a.attrelid AND d.adnum = a.attnum AND a.attgenerated <> ''), ''), \
        COALESCE((SELECT o.oprnamespace::regnamespace::text FROM pg_operator o \
            WHERE o.oprname = '=' AND o.oprleft = t.oid AND o.oprright = t.oid LIMIT 1), 'pg_catalog') \
    FROM base b JOIN pg_type t ON t.oid = b.typid AND t.typtype <> 'd' \
    JOIN pg_attribute a ON a.attrelid = to_regclass($1) AND a.attnum = b.attnum ORDER BY b.attnum";

/// The table, and those that hold its rows: its partitions, or the tables of a view.
const PARTS: &str = "WITH RECURSIVE part (oid) AS (SELECT to_regclass($1)::oid UNION \
    SELECT x.oid FROM part p, LATERAL ( \
        SELECT i.inhrelid FROM pg_inherits i WHERE i.inhparent = p.oid UNION ALL \
        SELECT d.refobjid FROM pg_rewrite w JOIN pg_depend d ON d.classid = 'pg_rewrite'::regclass \
        AND d.objid = w.oid AND d.refclassid = 'pg_class'::regclass WHERE w.ev_class = p.oid AND w.ev_type = '1' \
    ) x (oid))";

/// In `tgtype`, 2 and 64 stand for BEFORE and INSTEAD OF, and 4 and 16 for INSERT and UPDATE.
const TRAITS: &str = "SELECT c.relkind::text, COALESCE(obj_description(c.oid, 'pg_class'), ''), \
        (c.relkind IN ('r', 'p') AND NOT c.relhasrules AND NOT c.relrowsecurity)::text, \
        EXISTS (SELECT 1 FROM part p JOIN pg_trigger g ON g.tgrelid = p.oid \
            WHERE g.tgenabled <> 'D' AND g.tgtype & 66 > 0 AND g.tgtype & 20 > 0)::text, \
        EXISTS (SELECT 1 FROM part p JOIN pg_rewrite w ON w.ev_class = p.oid \
            WHERE w.is_instead AND w.ev_type IN ('2', '3'))::text, \
        COALESCE((SELECT 'the table ' || u.oid::regclass || CASE u.relkind WHEN 'f' \
                THEN ' is a foreign one, which commits on its own' ELSE ' is unlogged' END \
            FROM part p JOIN pg_class u ON u.oid = p.oid \
            WHERE u.relkind = 'f' OR u.relkind = 'r' AND u.relpersistence <> 'p' LIMIT 1), \
            CASE WHEN current_setting('fsync') = 'off' THEN 'the database server runs with fsync = off' END, '') \
    FROM pg_class c WHERE c.oid = to_regclass($1)";

/// An exclusion constraint's columns count as expressions, since their types need have no `=`.
const KEYS: &str = "SELECT n.nspname::text, x.relname::text, (i.indisprimary AND i.indrelid = to_regclass($1))::text, \
        (i.indrelid = to_regclass($1) AND i.indisvalid AND i.indpred IS NULL)::text, \
        COALESCE(CASE WHEN NOT i.indisexclusion THEN a.attname::text END, ''), \
        pg_get_indexdef(i.indexrelid, k, false), \
        COALESCE((SELECT o.collnamespace::regnamespace || '.' || quote_ident(o.collname) FROM pg_collation o \
            WHERE o.oid = i.indcollation[k - 1] AND o.oid <> a.attcollation), '') \
    FROM part p JOIN pg_index i ON i.indrelid = p.oid AND (i.indisunique OR i.indisexclusion) \
    JOIN pg_class x ON x.oid = i.indexrelid JOIN pg_namespace n ON n.oid = x.relnamespace \
    CROSS JOIN generate_series(1, i.indnkeyatts) k \
    LEFT JOIN pg_attribute a ON a.attrelid = i.indrelid AND a.attnum = i.indkey[k - 1] ORDER BY x.oid, k";

/// How both a violation and a key spell an index.
pub(super) fn index_name(schema: &str, index: &str) -> String {
    format!("{}.{}", DIALECT.quote(schema), DIALECT.quote(index))
}

pub(super) async fn describe(
    connection: &mut dyn Connection,
    name: &TableName,
) -> Result<Option<Table>, Fault> {
    let name = [&*DIALECT.table(name)];
    let columns = ask(connection, COLUMNS, &name).await?;
    let traits = ask(connection, &format!("{PARTS} {TRAITS}"), &name).await?;
    let (Some([kind, comment, is_plain, has_triggers, has_rules, risk]), false) =
        (traits.into_iter().next(), columns.is_empty())
    else {
        return Ok(None);
    };
    let intercepts_rows = has_triggers == "true" || has_rules == "true";
    let mut table = Table {
        columns: columns.into_iter().enumerate().map(column).collect(),
        keys: Vec::new(),
        is_ours: comment == MARK,
        is_view: kind == "v",
        loads_in_bulk: is_plain == "true",
        intercepts_rows,
        miscounts_rows: intercepts_rows,
        takes_rows_singly: has_rules == "true",
        risk: Some(risk).filter(|it| !it.is_empty()),
    };
    let part = |[
        schema,
        index,
        is_primary,
        is_plain,
        column,
        expression,
        collation,
    ]: [String; 7]| KeyPart {
        mentions: vec![index_name(&schema, &index)],
        is_primary: is_primary == "true",
        is_plain: is_plain == "true",
        column,
        expression,
        collation,
    };
    let parts = ask(connection, &format!("{PARTS} {KEYS}"), &name).await?;
    table.add_keys(&parts.into_iter().map(part).collect::<Vec<_>>());
    Ok(Some(table))
}

fn column((at, row): (usize, [String; 9])) -> Column {
    let [
        name,
        type_name,
        unsized_type,
        sized_type,
        modifier,
        has_default,
        is_identity,
        expression,
        operator_schema,
    ] = row;
    let element = type_name.strip_suffix("[]");
    let kind = element.map_or(Kind::named(&type_name), |_| Kind::Other);
    // A cast to a string type of some length would cut the string. To any other type, it rounds as storing does.
    let is_string = type_name.starts_with("character") || type_name.starts_with("bit");
    let value = match is_string {
        true => given(at),
        false => format!("CAST({} AS {sized_type})", given(at)),
    };
    let stored = format!("CAST(t.{} AS {unsized_type})", DIALECT.quote(&name));
    let matches = format!("{stored} OPERATOR({operator_schema}.=) {value}");
    let equals = match kind {
        Kind::Bit | Kind::Integer | Kind::Float | Kind::Decimal | Kind::DateTime => matches.clone(),
        _ => format!("{stored}::text COLLATE \"C\" = {value}::text COLLATE \"C\""),
    };
    // The modifier of `varchar(n)` is n + 4.
    let length = modifier
        .parse::<usize>()
        .ok()
        .and_then(|it| it.checked_sub(4));
    Column {
        kind,
        element: element.map(Kind::named),
        length: match &*type_name {
            "character varying" => length,
            "name" => Some(63),
            _ => None,
        },
        has_default: has_default == "true" || is_identity == "true",
        is_identity: is_identity == "true",
        is_computed: !expression.is_empty(),
        expression,
        parameter: ("CAST(".into(), format!(" AS {unsized_type})")),
        // Other types may be arrays themselves, or have another delimiter in one.
        array_type: (kind != Kind::Other || type_name == "uuid")
            .then(|| format!("{unsized_type}[]")),
        matches,
        equals,
        name,
        type_name,
        ..Column::default()
    }
}
