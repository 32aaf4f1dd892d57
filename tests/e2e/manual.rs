//! What the README and the manual show is run, or at least loaded.

use std::{fs, path::PathBuf, process::Command};

use crate::support::*;

fn pages() -> Vec<(PathBuf, String)> {
    let docs = fs::read_dir(repository().join("docs")).unwrap().map(|page| page.unwrap().path());
    let pages = docs.chain([repository().join("README.md")]);
    let pages = pages.filter(|page| page.extension().unwrap() == "md");
    pages.map(|page| (page.clone(), fs::read_to_string(page).unwrap())).collect()
}

/// The code blocks in a language, of which there must be at least this many.
fn samples(language: &str, at_least: usize) -> Vec<String> {
    let text: String = pages().into_iter().map(|(_, text)| text).collect();
    let opening = format!("```{language}\n");
    let blocks = text.split(&opening).skip(1).map(|it| it.split("```").next());
    let blocks = Vec::from_iter(blocks.flatten().map(String::from));
    assert!(blocks.len() >= at_least, "{} blocks of {language}", blocks.len());
    blocks
}

fn sample(language: &str, with: &str) -> String {
    samples(language, 1).into_iter().find(|sample| sample.contains(with)).unwrap()
}

#[test]
fn the_readmes_commands_lead_to_a_result() {
    // `scripts/test-install` runs the installation, and `scripts/demo`.
    let shown = sample("sh", "duly serve &");
    let (_install, commands) = shown.split_once('\n').unwrap();
    let setup = Setup::with_config("listen = '127.0.0.1:0'");
    let binary = PathBuf::from(setup.command(&[]).get_program());
    let path = format!("{}:{}", binary.parent().unwrap().display(), std::env::var("PATH").unwrap());
    let script = format!("unset ${{!DULY_*}}; trap 'kill %1; wait' EXIT\n{commands}");

    let _both_cores = HEAVY.lock();
    let printed = output(
        Command::new("bash").args(["-ec", &script]).env("PATH", path).current_dir(&setup.folder),
    );
    assert_says(printed, &["version 1 is active", "Hello, Ada!", "/#token="]);
}

#[test]
fn the_readmes_handler_is_the_example() {
    let source = fs::read_to_string(repository().join("guest-handlers/send-message/src/lib.rs"));
    assert_says(source.unwrap(), &[&sample("rust", "fn send_message")]);
}

#[test]
fn every_command_that_is_shown_exists() {
    let (setup, shown) = (Setup::new(), samples("sh", 5).concat());
    let commands = shown.lines().filter_map(|line| line.strip_prefix("duly "));
    let commands = Vec::from_iter(
        commands.map(|line| line.split(['#', '&', '|', '<', '\'', '"']).next().unwrap()),
    );
    assert!(commands.len() > 10);
    for command in commands {
        let command = command.replace(" ID", &format!(" {:036}", 0));
        // A word that is not known is refused before the help is reached.
        setup.duly(&Vec::from_iter(command.split_whitespace().chain(["--help"])));
    }
}

#[test]
fn the_sample_files_load() {
    let mut setup = Setup::new();
    for variable in ["SHOP_DATABASE_URL", "ACME_DATABASE_URL"] {
        setup.environment.push((variable.into(), "sqlite://shop.db".into()));
    }
    // Each complaint comes only after the file has been read and accepted.
    for sample in samples("toml", 6) {
        if sample.starts_with("name =") {
            setup.write("a/handler.toml", sample);
            assert_says(setup.refused(&["deploy", "a"]), &["is it built?"]);
        } else {
            setup.write("duly.toml", sample);
            let refusal = setup.refused(&["sql", "SELECT 1", "--tenant", "nobody"]);
            assert_says(refusal, &["no tenant nobody"]);
        }
    }
    for sample in samples("php", 1) {
        output(Command::new("php").arg("-l").arg(setup.write("a.php", format!("<?php {sample}"))));
    }
    for (check, with) in
        [(&["config", "--syntax-only"][..], "scrape_configs"), (&["rules"], "alert:")]
    {
        let file = setup.write("prometheus.yml", sample("yaml", with));
        output(Command::new("promtool").arg("check").args(check).arg(file));
    }
}

crate::on_each_server!(a_tenants_grants_are_enough);

fn a_tenants_grants_are_enough(engine: Engine) {
    let (world, grants) = (World::new(engine), sample("sql", "CREATE USER acme"));
    let (mysql, postgres) = grants.split_once("-- PostgreSQL").unwrap();
    let grants = if engine == Engine::MySql { mysql } else { postgres }.replace("...", "hunter2");
    for statement in grants.split(';').filter(|statement| !statement.trim().is_empty()) {
        world.db().admin(statement);
    }
    let runner = Setup::with_config(&world.config(None, None).replace("shop", "acme")).serve();
    runner.duly(&["sql", "CREATE TABLE t (n INT)"]);
    runner.deploy("probe", "attempts = 1");
    runner.probe("probe", serde_json::json!([{ "execute": ["INSERT INTO t VALUES (1)", []] }]));
    runner.duly(&["doctor"]);
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let mut links = 0;
    for (page, text) in pages() {
        let targets = text.split("](").skip(1).filter_map(|rest| rest.split(')').next());
        for target in targets.filter(|target| !target.contains("://")) {
            let (file, anchor) = target.split_once('#').unwrap_or((target, ""));
            let file = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            assert!(file.exists(), "{} links to {target}", page.display());
            let heading = format!("# {}\n", anchor.replace('-', " "));
            let has_heading =
                || fs::read_to_string(&file).unwrap().to_lowercase().contains(&heading);
            assert!(anchor.is_empty() || has_heading(), "{} links to {target}", page.display());
            links += 1;
        }
    }
    assert!(links > 20);
}
