//! Reads a configuration file's TOML, keeping the line of each mistake.

use super::file::{Assignment, Config, GroupLimits, Problem, Scope, Severity};
use super::hints;
use super::parse::{self, BadValue};
use super::table::{SETTINGS, Setting, key_of};
use super::{Limit, Places, Settings};
use crate::text::{quoted, suggestion};
use crate::{GroupPath, users};
use std::path::Path;
use toml::Spanned;
use toml::de::{DeString, DeTable, DeValue};

const VERSION: &str = "1";

type Key<'a> = Spanned<DeString<'a>>;

pub(crate) fn read(text: &str, file: &Path, scope: Scope) -> Config {
    let mut reader = Reader {
        text,
        file,
        scope,
        config: Config::default(),
    };
    match DeTable::parse(text) {
        Ok(document) => reader.document(document.get_ref()),
        Err(error) => reader.bad_syntax(&error),
    }
    reader.config.problems.sort_by_key(|problem| problem.line);
    reader.config
}

struct Reader<'a> {
    text: &'a str,
    file: &'a Path,
    scope: Scope,
    config: Config,
}

impl Reader<'_> {
    fn line_of(&self, offset: usize) -> usize {
        1 + self
            .text
            .bytes()
            .take(offset)
            .filter(|byte| *byte == b'\n')
            .count()
    }

    fn report(&mut self, offset: usize, severity: Severity, message: String) {
        // Finding a line costs a pass over the text, and nobody reads more than this.
        if self.config.problems.len() < 200 || severity == Severity::Error && !self.has_error() {
            let (file, line) = (self.file.to_owned(), Some(self.line_of(offset)));
            self.config.problems.push(Problem {
                file,
                line,
                severity,
                message,
            });
        }
    }

    fn has_error(&self) -> bool {
        let mut problems = self.config.problems.iter();
        problems.any(|problem| problem.severity == Severity::Error)
    }

    fn bad_syntax(&mut self, error: &toml::de::Error) {
        let offset = error.span().map_or(0, |span| span.start);
        let line = self
            .text
            .lines()
            .nth(self.line_of(offset) - 1)
            .unwrap_or_default()
            .trim_ascii();
        let hint = hints::for_line(line);
        let message = format!("{} is not TOML: {}{hint}", quoted(line), error.message());
        self.report(offset, Severity::Error, message);
    }

    fn document(&mut self, document: &DeTable) {
        for (key, value) in document {
            match (key_of(key.get_ref()).as_str(), value.get_ref()) {
                ("version", version) => {
                    if text_of(version).as_deref() != Some(VERSION) {
                        let message =
                            format!("this cuota reads only version {VERSION} of the file");
                        self.report(key.span().start, Severity::Error, message);
                    }
                }
                ("defaults" | "default", DeValue::Table(table)) => {
                    for (key, value) in table {
                        self.default_setting(key, value.get_ref());
                    }
                }
                ("commands" | "command", DeValue::Table(table)) => {
                    self.named_tables(table, None, '.', Self::command);
                }
                ("groups" | "group", DeValue::Table(table)) => {
                    self.named_tables(table, None, '/', Self::group);
                }
                ("users" | "user", DeValue::Table(table)) => {
                    self.named_tables(table, None, '.', Self::user);
                }
                ("defaults" | "commands" | "groups" | "users", _) => {
                    let message = format!(
                        "{} takes tables, as in [groups.lab], with single brackets",
                        key.get_ref()
                    );
                    self.report(key.span().start, Severity::Error, message);
                }
                (_, DeValue::Table(_)) => {
                    self.unknown(
                        key,
                        "table",
                        ["defaults", "commands", "groups", "users"].map(String::from),
                    );
                }
                (_, value) => self.default_setting(key, value),
            }
        }
    }

    /// Visits each `[section.NAME]`. A dot in a bare name nests tables, so those are joined again.
    fn named_tables(
        &mut self,
        table: &DeTable,
        outer: Option<&str>,
        joint: char,
        visit: fn(&mut Self, &str, usize, &[(&Key, &DeValue)]),
    ) {
        for (key, value) in table {
            let name = outer.map_or_else(
                || key.get_ref().to_string(),
                |outer| format!("{outer}{joint}{}", key.get_ref()),
            );
            if let DeValue::Table(inner) = value.get_ref() {
                let fields = inner.iter().map(|(key, value)| (key, value.get_ref()));
                let fields: Vec<_> = fields.filter(|(_, value)| !value.is_table()).collect();
                if !fields.is_empty() || inner.is_empty() {
                    visit(self, &name, key.span().start, &fields);
                }
                self.named_tables(inner, Some(&name), joint, visit);
            } else if outer.is_none() {
                let message = format!(
                    "{} needs a table with a name above it, as in [groups.lab] or [users.default]",
                    quoted(&name)
                );
                self.report(key.span().start, Severity::Error, message);
            }
        }
    }

    fn unknown(&mut self, key: &Key, kind: &str, known: impl IntoIterator<Item = String>) {
        let hint = suggestion(&key_of(key.get_ref()), known);
        let message = format!(
            "unknown {kind} {} has no effect{hint}",
            quoted(key.get_ref())
        );
        self.report(key.span().start, Severity::Ignored, message);
    }

    /// `None` if the value is empty, or has been reported as bad.
    fn value<T>(
        &mut self,
        key: &Key,
        value: &DeValue,
        parser: impl FnOnce(&str) -> Result<T, BadValue>,
    ) -> Option<T> {
        let name = key.get_ref();
        let message = match text_of(value) {
            Some(typed) if typed.is_empty() => {
                self.report(
                    key.span().start,
                    Severity::Advice,
                    format!("{name} is empty, and so not set"),
                );
                return None;
            }
            Some(typed) => match parser(&typed) {
                Ok(parsed) => return Some(parsed),
                Err(BadValue { reason, example }) => {
                    format!(
                        "{name} = {}: {reason}; for example {name} = \"{example}\"",
                        quoted(&typed)
                    )
                }
            },
            None => format!(
                "{name} takes a value in quotes, not this {}",
                value.type_str()
            ),
        };
        self.report(key.span().start, Severity::Error, message);
        None
    }

    fn assignment(&mut self, key: &Key, value: &DeValue) -> Option<Assignment> {
        let name = key_of(key.get_ref());
        let Some(setting) = SETTINGS.iter().find(|setting| setting.key() == name) else {
            self.unknown(key, "setting", SETTINGS.iter().map(Setting::key));
            return None;
        };
        self.value(key, value, |typed| {
            (setting.apply)(
                &mut Settings::defaults(Places::under(Path::new("/"))),
                typed,
            )?;
            if name == "state_dir" && !typed.starts_with(['/', '~']) {
                return Err(BadValue::new(
                    "must not depend on the working directory",
                    "/var/tmp/my-cuota",
                ));
            }
            Ok(Assignment(setting, typed.to_owned()))
        })
    }

    fn default_setting(&mut self, key: &Key, value: &DeValue) {
        let assignment = self.assignment(key, value);
        self.config.defaults.extend(assignment);
    }

    fn command(&mut self, name: &str, _: usize, fields: &[(&Key, &DeValue)]) {
        let assignments = fields
            .iter()
            .filter_map(|(key, value)| self.assignment(key, value));
        let assignments: Vec<_> = assignments.collect();
        let name = name.rsplit('/').next().unwrap_or_default().trim();
        self.config
            .commands
            .entry(name.to_owned())
            .or_default()
            .extend(assignments);
    }

    fn group(&mut self, name: &str, offset: usize, fields: &[(&Key, &DeValue)]) {
        let limits = self.limits(fields);
        let message = match name.parse::<GroupPath>() {
            Ok(path) => match self.config.groups.insert(path, limits) {
                Some(_) => "is set twice".to_owned(),
                None => return,
            },
            Err(bad) => format!("is not valid: {bad}"),
        };
        self.report(
            offset,
            Severity::Error,
            format!("group {} {message}", quoted(name)),
        );
    }

    fn user(&mut self, name: &str, offset: usize, fields: &[(&Key, &DeValue)]) {
        if self.scope != Scope::Machine {
            return self.report(
                offset,
                Severity::Ignored,
                "only the machine's file can limit users".into(),
            );
        }
        let limits = self.limits(fields);
        if matches!(parse::word(name).as_str(), "default" | "defaults" | "*") {
            self.config.users.insert(None, limits);
        } else if let Some(uid) = users::find(name.trim()) {
            self.config.users.insert(Some(uid), limits);
        } else {
            // One file may serve machines with different users, so programs stay silent.
            self.report(
                offset,
                Severity::Advice,
                format!("there is no user {}", quoted(name)),
            );
        }
    }

    fn limits(&mut self, fields: &[(&Key, &DeValue)]) -> GroupLimits {
        let mut limits = GroupLimits::default();
        for (key, value) in fields {
            match key_of(key.get_ref()).as_str() {
                "max" => limits.max = self.limit(key, value),
                "min" => limits.min = self.limit(key, value),
                "low" => limits.low = self.limit(key, value),
                "total_max" => limits.total_max = self.value(key, value, parse::total),
                "lend" => limits.lend = self.value(key, value, parse::switch),
                "max_set_at_ms" => {
                    limits.max_set_at_ms = text_of(value).and_then(|ms| ms.parse().ok())
                }
                _ => self.unknown(
                    key,
                    "limit",
                    ["max", "min", "low", "total_max", "lend"].map(String::from),
                ),
            }
        }
        limits
    }

    fn limit(&mut self, key: &Key, value: &DeValue) -> Option<Limit> {
        let limit: Limit = self.value(key, value, str::parse)?;
        if limit.uses_ordinals() {
            let message =
                "programs may number devices differently; a UUID such as GPU-5a1f is safer";
            self.report(key.span().start, Severity::Advice, message.into());
        }
        Some(limit)
    }
}

/// A value as it would be typed in a variable.
fn text_of(value: &DeValue) -> Option<String> {
    match value {
        DeValue::String(text) => Some(text.trim().to_owned()),
        DeValue::Integer(number) => Some(number.to_string()),
        DeValue::Float(number) => Some(number.to_string()),
        DeValue::Boolean(switch) => Some(switch.to_string()),
        DeValue::Array(entries) => {
            let entries = entries.iter().map(|entry| text_of(entry.get_ref()));
            Some(entries.collect::<Option<Vec<_>>>()?.join(", "))
        }
        DeValue::Datetime(_) | DeValue::Table(_) => None,
    }
}
