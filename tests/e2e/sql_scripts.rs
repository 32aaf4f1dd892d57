//! `duly sql` keeps the body of a trigger or a routine in one piece.

use crate::support::*;

crate::on_each_engine!(
    a_script_makes_triggers_and_routines,
    a_transaction_that_is_left_open_is_an_error
);

fn a_script_makes_triggers_and_routines(engine: Engine) {
    let world = World::new(engine);
    let routines = match engine {
        Engine::MySql => {
            "CREATE PROCEDURE note(n INT) BEGIN
               INSERT INTO seen VALUES (n);
               IF n > 0 THEN INSERT INTO seen VALUES (IF(n = 1, 2, 0)); END IF;
             END;
             DELIMITER $$
             CREATE TRIGGER t AFTER INSERT ON given FOR EACH ROW BEGIN CALL note(NEW.n); END$$
             DELIMITER ;"
        }
        Engine::Postgres => {
            "CREATE FUNCTION note(n INT) RETURNS void BEGIN ATOMIC
               INSERT INTO seen VALUES (n);
               INSERT INTO seen VALUES (CASE n WHEN 1 THEN 2 END);
             END;
             CREATE RULE r AS ON INSERT TO given DO (SELECT note(NEW.n); NOTIFY given);"
        }
        Engine::Sqlite => {
            "CREATE TRIGGER t AFTER INSERT ON given BEGIN
               INSERT INTO seen VALUES (NEW.n);
               INSERT INTO seen SELECT CASE NEW.n WHEN 1 THEN 2 END;
             END;"
        }
    };
    let script = format!(
        "CREATE TABLE given (n INT); CREATE TABLE seen (n INT);\n{routines}\nINSERT INTO given VALUES (1)"
    );

    Setup::with_config(&world.config(None, None)).duly(&["sql", &script]);

    assert_eq!(world.db().run("SELECT n FROM seen ORDER BY n"), ["1", "2"]);
}

fn a_transaction_that_is_left_open_is_an_error(engine: Engine) {
    let world = World::new(engine);
    let setup = Setup::with_config(&world.config(None, None));

    let refusal = setup.refused(&["sql", "begin; INSERT INTO stock VALUES (1, 1)"]);
    setup.duly(&["sql", "BEGIN; INSERT INTO stock VALUES (2, 1); COMMIT; BEGIN; SELECT 1"]);

    assert_says(refusal, &["add COMMIT"]);
    assert_eq!(world.db().run("SELECT product_id FROM stock"), ["2"]);
}
