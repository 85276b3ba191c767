//! What `apply` refuses, and the line that it names.

use crate::world::World;

const VALID: &str = r#"name = "stats"
query = """
SELECT COUNT(*) AS n INTO stats
FROM prices TIMESTAMP BY at
GROUP BY TumblingWindow(minute, 1)
"""

[time]
late = "1h"
out_of_order = "10s"

[inputs.prices]
topic = "a"

[outputs.stats]
kind = "sqlite"
path = "stats.db"
table = "stats"
"#;

const SQLITE: &str = "kind = \"sqlite\"\npath = \"stats.db\"";

#[test]
fn a_wrong_definition_is_refused_with_its_line() {
    let world = World::new();
    for (from, to, expected) in [
        ("name =", "nmae = 1\nname =", "line 1: unknown field `nmae`"),
        (
            "\"stats\"\nquery",
            "\"my job\"\nquery",
            "line 1: name takes",
        ),
        ("Tumbling", "Tumblin", "line 5: "),
        ("COUNT(*)", "COUNT(*", "line 3: "),
        (
            "[time]\nlate = \"1h\"\nout_of_order = \"10s\"",
            "",
            "line 2: a query with TIMESTAMP BY needs a [time] section",
        ),
        ("late = \"1h\"", "", "line 8: this section needs `late`"),
        ("\"1h\"", "\"soon\"", "line 9: \"soon\" is not a duration"),
        (
            "\"1h\"",
            "\"30d\"",
            "line 8: the late tolerance may be at most 20 days",
        ),
        ("\"1h\"", "5", "line 9: late must be text, in quotes"),
        (
            "topic = \"a\"",
            "topik = \"a\"",
            "line 13: unknown key `topik`",
        ),
        (
            "topic = \"a\"",
            "topic = \"c\"",
            "line 12: the topic c does not exist",
        ),
        (
            "topic = \"a\"",
            "topic = \"a\"\nqueue = \"q\"",
            "line 12: this section needs exactly one of",
        ),
        (
            "inputs.prices",
            "inputs.price",
            "line 2: the query needs a section [inputs.prices]",
        ),
        (
            "[outputs.stats]",
            "[inputs.more]\ntopic = \"b\"\n[outputs.stats]",
            "line 15: the query does not use [inputs.more]",
        ),
        ("\"sqlite\"", "\"oracle\"", "line 16: kind must be one of"),
        ("path = ", "url = ", "line 17: unknown key `url`"),
        (
            "stats.db",
            "../stats.db",
            "line 15: path must name a file inside",
        ),
        (
            SQLITE,
            "kind = \"postgres\"\nurl = \"postgres://u:hunter2@localhost/d\"",
            "line 15: a job's definition may hold no secret",
        ),
        (
            SQLITE,
            "kind = \"postgres\"\nurl = \"postgres://u:hunter2@localhost/d",
            "line 17: ",
        ),
        (
            SQLITE,
            "kind = \"mysql\"\nurl_env = \"mysql://u:hunter2@localhost/d\"",
            "line 15: a key that ends in _env takes the name",
        ),
        (
            SQLITE,
            "kind = \"mysql\"\nurl_env = \"FANWISE_UNSET\"",
            "line 15: the variable FANWISE_UNSET is not set",
        ),
        (
            "\"sqlite\"\npath = \"stats.db\"\ntable = \"stats\"",
            "\"topic\"\ntopic = \"a\"",
            "line 15: the job would read what it writes",
        ),
    ] {
        let refusal = world
            .try_apply(&VALID.replace(from, to))
            .unwrap_err()
            .to_string();
        assert!(
            refusal.starts_with(expected) && !refusal.contains("hunter2"),
            "{to}: {refusal}"
        );
    }
    assert_eq!(world.wait(world.jobs.list()).unwrap(), []);
}

#[test]
fn a_file_saved_on_windows_means_the_same() {
    let world = World::new();
    let saved = format!(
        "\u{feff}{}",
        VALID
            .replace('\n', "\r\n")
            .replace("sqlite", "SQLite")
            .replace("inputs.prices", "inputs.Prices")
    );
    world.apply(&saved);
    assert!(
        world
            .try_apply(&saved.replace("Tumbling", "Tumblin"))
            .unwrap_err()
            .to_string()
            .starts_with("line 5: ")
    );
}
