//! Reads a configuration file. It walks the `toml` crate's tree, because a derived `Deserialize` would
//! stop at the first mistake, and `cuota config check` lists each one with its line.

use super::Severity::{self, Advice, Error, Ignored};
use super::{Assignment, Config, GroupLimits, Problem, Scope};
use crate::parse::{self, BadValue};
use crate::table::{SETTINGS, Values};
use crate::text::{quoted, suggestion};
use crate::{GroupPath, Limit, users};
use std::io::{self, Read};
use std::path::Path;
use toml::de::{DeTable, DeValue};

const VERSION: &str = "1";
const SECTIONS: [&str; 4] = ["defaults", "commands", "groups", "users"];
/// Finding a problem's line costs a pass over the text, and nobody reads more problems than this.
const MOST_PROBLEMS: usize = 200;

pub(super) fn read(input: io::Result<impl Read>, file: &Path, scope: Scope) -> Config {
    let (mut raw, most) = (Vec::new(), Config::MAX_FILE);
    let len = input.and_then(|input| input.take(most.0 + 1).read_to_end(&mut raw));
    let text = &encoding_rs::UTF_8.decode(&raw).0;
    let config = Config::default();
    let mut reader = Reader {
        text,
        file,
        scope,
        config,
    };
    match len {
        Err(error) => reader.report(None, Error, format!("cannot be read: {error}")),
        Ok(len) if len as u64 > most.0 => reader.report(None, Error, format!("larger than {most}")),
        Ok(_) => match DeTable::parse(text) {
            Ok(document) => entries(document.get_ref()).for_each(|it| reader.top_level(it)),
            Err(error) => reader.bad_syntax(&error),
        },
    }
    reader.config.problems.sort_by_key(|problem| problem.line);
    reader.config
}

/// A key as it was typed, its byte offset in the file, and its value.
#[derive(Clone, Copy)]
struct Entry<'a> {
    key: &'a str,
    at: Option<usize>,
    value: &'a DeValue<'a>,
}

fn entries<'a>(table: &'a DeTable<'a>) -> impl Iterator<Item = Entry<'a>> {
    table.iter().map(|(key, value)| Entry {
        key: key.get_ref(),
        at: Some(key.span().start),
        value: value.get_ref(),
    })
}

struct Reader<'a> {
    text: &'a str,
    file: &'a Path,
    scope: Scope,
    config: Config,
}

/// Takes in one `[section.NAME]`, given its name, its offset and its entries.
type Visit<'a> = fn(&mut Reader<'a>, &str, Option<usize>, &[Entry]);

impl<'a> Reader<'a> {
    fn report(&mut self, at: Option<usize>, severity: Severity, message: String) {
        let problems = &mut self.config.problems;
        let is_first_error = || severity == Error && problems.iter().all(|it| it.severity != Error);
        if problems.len() < MOST_PROBLEMS || is_first_error() {
            problems.push(Problem {
                file: self.file.to_owned(),
                line: at.map(|offset| 1 + lines_before(self.text, offset)),
                severity,
                message,
            });
        }
    }

    fn bad_syntax(&mut self, error: &toml::de::Error) {
        let (text, offset) = (self.text, error.span().map_or(0, |span| span.start));
        let line = text.lines().nth(lines_before(text, offset));
        let line = line.unwrap_or_default().trim_ascii();
        let (cause, hint) = (error.message(), syntax_hint(line));
        let message = format!("{} is not TOML: {cause}{hint}", quoted(line));
        self.report(Some(offset), Error, message);
    }

    fn top_level(&mut self, entry: Entry) {
        let Entry { key, at, value } = entry;
        match (normalized(key).as_str(), value.as_table()) {
            ("version", _) if text_of(value).as_deref() == Some(VERSION) => {}
            ("version", _) => {
                let message = format!("this cuota reads only version {VERSION} of the file");
                self.report(at, Error, message);
            }
            ("defaults" | "default", Some(table)) => entries(table).for_each(|it| self.default(it)),
            ("commands" | "command", Some(table)) => self.tables(table, None, '.', Self::command),
            ("groups" | "group", Some(table)) => self.tables(table, None, '/', Self::group),
            ("users" | "user", Some(table)) => self.tables(table, None, '.', Self::user),
            (name, None) if SECTIONS.contains(&name) => {
                let message = "takes tables, as in [groups.lab], with single brackets";
                self.report(at, Error, format!("{key} {message}"));
            }
            (_, Some(_)) => self.unknown(entry, "table", SECTIONS),
            (_, None) => self.default(entry),
        }
    }

    /// Visits each `[section.NAME]`. TOML nests tables at a dot in a bare name, and `joint` rejoins them.
    fn tables(&mut self, table: &DeTable, outer: Option<&str>, joint: char, visit: Visit<'a>) {
        for Entry { key, at, value } in entries(table) {
            let name = outer.map_or(key.to_owned(), |outer| format!("{outer}{joint}{key}"));
            if let Some(inner) = value.as_table() {
                let fields: Vec<_> = entries(inner).filter(|it| !it.value.is_table()).collect();
                if !fields.is_empty() || inner.is_empty() {
                    visit(self, &name, at, &fields);
                }
                self.tables(inner, Some(&name), joint, visit);
            } else if outer.is_none() {
                let message =
                    "needs a table with a name above it, as in [groups.lab] or [users.default]";
                self.report(at, Error, format!("{} {message}", quoted(key)));
            }
        }
    }

    fn unknown(&mut self, entry: Entry, kind: &str, known: impl IntoIterator<Item: AsRef<str>>) {
        let (key, hint) = (quoted(entry.key), suggestion(&normalized(entry.key), known));
        let message = format!("unknown {kind} {key} has no effect{hint}");
        self.report(entry.at, Ignored, message);
    }

    /// Reports a value that is empty or bad, and then returns `None`.
    fn value<T>(
        &mut self,
        entry: Entry,
        parser: impl Fn(&str) -> Result<T, BadValue>,
    ) -> Option<T> {
        let (key, kind) = (entry.key, entry.value.type_str());
        let (severity, message) = match text_of(entry.value).as_deref() {
            None => (Error, format!("takes a value in quotes, not this {kind}")),
            Some("") => (Advice, "is empty, and so not set".into()),
            Some(typed) => match parser(typed) {
                Ok(parsed) => return Some(parsed),
                Err(BadValue { reason, example }) => {
                    let example = format!("for example {key} = \"{example}\"");
                    (Error, format!("= {}: {reason}; {example}", quoted(typed)))
                }
            },
        };
        self.report(entry.at, severity, format!("{key} {message}"));
        None
    }

    fn assignment(&mut self, entry: Entry) -> Option<Assignment> {
        let (key, keys) = (
            normalized(entry.key),
            SETTINGS.iter().map(|it| normalized(it.variable)),
        );
        let Some(index) = keys.clone().position(|known| known == key) else {
            self.unknown(entry, "setting", keys);
            return None;
        };
        self.value(entry, |typed| {
            (SETTINGS[index].apply)(&mut Values::default(), typed)?;
            if key == "state_dir" && !typed.starts_with(['/', '~']) {
                let reason = "must not depend on the working directory";
                return Err(BadValue::new(reason, "/var/tmp/my-cuota"));
            }
            Ok((&SETTINGS[index], typed.to_owned()))
        })
    }

    fn default(&mut self, entry: Entry) {
        let assignment = self.assignment(entry);
        self.config.defaults.extend(assignment);
    }

    fn command(&mut self, path: &str, _: Option<usize>, fields: &[Entry]) {
        let assignments: Vec<_> = fields.iter().flat_map(|it| self.assignment(*it)).collect();
        let name = path.rsplit('/').next().unwrap_or_default().trim();
        let command = self.config.commands.entry(name.to_owned());
        command.or_default().extend(assignments);
    }

    fn group(&mut self, name: &str, at: Option<usize>, fields: &[Entry]) {
        let (path, limits) = (name.parse::<GroupPath>(), self.limits(fields));
        let message = match path.map(|path| self.config.groups.insert(path, limits)) {
            Ok(None) => return,
            Ok(Some(_)) => "is set twice".to_owned(),
            Err(bad) => format!("is not valid: {bad}"),
        };
        self.report(at, Error, format!("group {} {message}", quoted(name)));
    }

    fn user(&mut self, name: &str, at: Option<usize>, fields: &[Entry]) {
        if self.scope != Scope::Machine {
            let message = "only the machine's file can limit users";
            return self.report(at, Ignored, message.into());
        }
        let limits = self.limits(fields);
        if matches!(parse::word(name).as_str(), "default" | "defaults" | "*") {
            self.config.users.insert(None, limits);
        } else if let Some(uid) = users::find(name.trim()) {
            self.config.users.insert(Some(uid), limits);
        } else {
            // One file may serve machines with different users, so programs do not warn of this.
            self.report(at, Advice, format!("there is no user {}", quoted(name)));
        }
    }

    fn limits(&mut self, fields: &[Entry]) -> GroupLimits {
        let mut limits = GroupLimits::default();
        for &entry in fields {
            let time = || text_of(entry.value).and_then(|ms| ms.parse().ok());
            match normalized(entry.key).as_str() {
                "max" => limits.max = self.limit(entry),
                "min" => limits.min = self.limit(entry),
                "low" => limits.low = self.limit(entry),
                "total_max" => limits.total_max = self.value(entry, parse::total),
                "lend" => limits.lend = self.value(entry, parse::switch),
                "max_set_at_ms" => limits.max_set_at_ms = time(),
                "min_set_at_ms" => limits.min_set_at_ms = time(),
                "min_expires_at_ms" => limits.min_expires_at_ms = time(),
                _ => self.unknown(entry, "limit", ["max", "min", "low", "total_max", "lend"]),
            }
        }
        limits
    }

    fn limit(&mut self, entry: Entry) -> Option<Limit> {
        let limit: Limit = self.value(entry, str::parse)?;
        if limit.uses_ordinals() {
            let message =
                "programs may number devices differently; a UUID such as GPU-5a1f is safer";
            self.report(entry.at, Advice, message.into());
        }
        Some(limit)
    }
}

fn lines_before(text: &str, offset: usize) -> usize {
    text.bytes().take(offset).filter(|it| *it == b'\n').count()
}

/// Turns both `CUOTA_IDLE_TRIM` and `Idle-Trim` into the key `idle_trim`.
fn normalized(typed: &str) -> String {
    let key = parse::word(typed).replace(['-', ' '], "_");
    let bare = key.strip_prefix("cuota_").or(key.strip_prefix("ais_"));
    bare.unwrap_or(&key).to_owned()
}

/// Spells a value as it would be typed in a variable.
fn text_of(value: &DeValue) -> Option<String> {
    match value {
        DeValue::String(text) => Some(text.trim().to_owned()),
        DeValue::Integer(number) => Some(number.to_string()),
        DeValue::Float(number) => Some(number.to_string()),
        DeValue::Boolean(switch) => Some(switch.to_string()),
        DeValue::Array(items) => {
            let items = items.iter().map(|item| text_of(item.get_ref()));
            Some(items.collect::<Option<Vec<_>>>()?.join(", "))
        }
        DeValue::Datetime(_) | DeValue::Table(_) => None,
    }
}

/// Names the likely reason why a line is not TOML, to follow the parser's own message.
fn syntax_hint(line: &str) -> &'static str {
    match line {
        _ if line.contains(['“', '”', '‘', '’']) => "; use straight quotes",
        _ if line.contains('\r') => "; save the file with Unix or Windows line ends",
        _ if line.contains('\u{a0}') => "; it has a no-break space, so type its spaces again",
        _ if line.starts_with("```") => "; delete this line, which was copied with the example",
        _ if line.contains(['"', '\'']) => "",
        _ if line.starts_with('[') => {
            "; a name with a slash or a space needs quotes, as in [groups.\"lab/training\"]"
        }
        _ => "; write a value in quotes, as in max = \"8GiB\"",
    }
}
