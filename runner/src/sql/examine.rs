//! What `duly doctor` asks of a database. Nothing here changes it.

use super::{
    Answer, Database, SqlError, Value, database::patiently, error::Result, lexer::Dialect,
    receipts, session::Session,
};
use crate::model::ErrorKind;

const NON_TRANSACTIONAL: &str = "SELECT t.table_name FROM information_schema.tables t \
     JOIN information_schema.engines e ON e.engine = t.engine \
     WHERE t.table_schema = DATABASE() AND e.transactions <> 'YES' ORDER BY 1";

pub struct Examination {
    pub version: String,
    /// Whether the account can use the receipts table, or make it.
    pub receipts: Result<()>,
    pub non_transactional: Vec<String>,
}

impl Database {
    pub async fn examine(&self) -> Result<Examination> {
        let session = &mut *self.aside().await?.session;
        let (version, non_transactional) = match session.dialect() {
            Dialect::MySql { .. } => {
                ("SELECT CONCAT('MySQL ', VERSION())", Some(NON_TRANSACTIONAL))
            }
            Dialect::Postgres => {
                ("SELECT 'PostgreSQL ' || rtrim(split_part(version(), ' ', 2), ',')", None)
            }
            Dialect::Sqlite => ("SELECT 'SQLite ' || sqlite_version()", None),
        };
        patiently(async {
            Ok(Examination {
                version: texts(session.host(version, &[]).await?).concat(),
                non_transactional: match non_transactional {
                    Some(query) => texts(session.host(query, &[]).await?),
                    None => Vec::new(),
                },
                receipts: check_receipts(session).await,
            })
        })
        .await
    }
}

async fn check_receipts(session: &mut (dyn Session + 'static)) -> Result<()> {
    let table = session.receipts_table().to_owned();
    let checks = match session.host(&receipts::probe(&table), &[]).await {
        // Each needs its privilege, and touches no row.
        Ok(_) => vec![
            format!("INSERT INTO {table} SELECT * FROM {table} WHERE 1 = 0"),
            format!("UPDATE {table} SET fence = 0 WHERE 1 = 0"),
            format!("DELETE FROM {table} WHERE 1 = 0"),
        ],
        Err(_) => match (session.dialect(), receipts::create_table(session.dialect(), &table)) {
            // MySQL cannot undo DDL, but checks the privilege before it looks at the definition.
            (Dialect::MySql { .. }, _) => {
                return match session
                    .host(&format!("CREATE TABLE {table} (a INT, a INT)"), &[])
                    .await
                {
                    Err(SqlError::Refused(error)) if error.kind != ErrorKind::Denied => Ok(()),
                    answer => answer.map(drop).map_err(|why| receipts::unusable(session, why)),
                };
            }
            (_, ddl) => vec!["BEGIN".into(), ddl, "ROLLBACK".into()],
        },
    };
    for check in checks {
        match session.host(&check, &[]).await {
            Err(why @ SqlError::Refused(_)) => return Err(receipts::unusable(session, why)),
            answer => drop(answer?),
        }
    }
    Ok(())
}

fn texts(answer: Answer) -> Vec<String> {
    let text = |value| if let Value::Text(text) = value { Some(text) } else { None };
    answer.rows.into_iter().flatten().filter_map(text).collect()
}
