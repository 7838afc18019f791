//! A project's folder.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use glob::{MatchOptions, Pattern};
use lakewire_values::text::quote_ident;
use lakewire_values::{Error, Result, bail, error};
use serde::Deserialize;
use serde_norway::Value;

use crate::client::literal;
use crate::table::print;

const SPEC_NAMES: [&str; 4] = ["pipeline.yml", "pipeline.yaml", "spark-pipeline.yml", "spark-pipeline.yaml"];

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Spec {
    name: String,
    catalog: Option<String>,
    #[serde(alias = "database")]
    schema: Option<String>,
    storage: Option<String>,
    configuration: Option<BTreeMap<String, Value>>,
    libraries: Vec<Library>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Library {
    glob: Glob,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Glob {
    include: String,
}

/// A name, and a text.
pub type File = (String, String);

pub struct Project {
    pub name: String,
    pub folder: PathBuf,
    pub configuration: BTreeMap<String, String>,
    /// The clauses that say where its datasets go, and its configuration.
    clauses: Vec<String>,
    sql_files: Vec<File>,
    pub python_files: Vec<String>,
}

fn read(path: &Path) -> Result<String> {
    let text =
        fs::read_to_string(path).map_err(|cause| Error::io(format_args!("read \"{}\"", path.display()), &cause))?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

fn find_spec(start: &Path) -> Result<PathBuf> {
    let start = start.canonicalize().map_err(|cause| Error::io(format_args!("use \"{}\"", start.display()), &cause))?;
    let above = start.ancestors().flat_map(|folder| SPEC_NAMES.map(|name| folder.join(name)));
    [start.clone()].into_iter().chain(above).find(|path| path.is_file()).ok_or_else(|| {
        error!(UndefinedFile, "there is no pipeline.yml in \"{}\" or above it", start.display())
            .with_hint("lakewire pipeline init makes one.")
    })
}

impl Project {
    /// `start` is the project's file, or a folder at or below the one that has it.
    pub fn read(start: &Path, parameters: Vec<(String, String)>) -> Result<Self> {
        let path = find_spec(start)?;
        let invalid = |problem: &dyn std::fmt::Display| error!(InvalidParameterValue, "{}: {problem}", path.display());
        let spec: Spec = serde_norway::from_str(&read(&path)?).map_err(|cause| invalid(&cause))?;
        let mut configuration = BTreeMap::new();
        for (key, value) in spec.configuration.unwrap_or_default() {
            let text = match value {
                Value::String(text) => text,
                Value::Bool(flag) => flag.to_string(),
                Value::Number(number) => number.to_string(),
                _ => return Err(invalid(&format!("the value of {key} must be text, a number or a boolean"))),
            };
            configuration.insert(key, text);
        }
        configuration.extend(parameters);
        let pairs: Vec<_> =
            configuration.iter().map(|(key, value)| format!("{} = {}", literal(key), literal(value))).collect();
        // Spark's storage is for checkpoints, which the catalog holds here, and its own catalog is the default one.
        let is_sparks = path.file_name().is_some_and(|name| name.to_string_lossy().starts_with("spark-"));
        let named = |clause: &str, name: String| format!("{clause} {}", quote_ident(&name.to_lowercase()));
        let folder = path.parent().unwrap_or(Path::new("/"));
        let located = |storage: String| {
            if storage.contains("://") { storage } else { folder.join(storage).display().to_string() }
        };
        let clauses = [
            spec.catalog.filter(|name| name != "spark_catalog").map(|name| named("CATALOG", name)),
            spec.schema.map(|name| named("SCHEMA", name)),
            spec.storage.filter(|_| !is_sparks).map(|storage| format!("STORAGE {}", literal(&located(storage)))),
            (!pairs.is_empty()).then(|| format!("CONFIGURATION ({})", pairs.join(", "))),
        ];
        let (sql_files, python_files) = source_files(folder, &spec.libraries)?;
        Ok(Self {
            name: spec.name,
            folder: folder.into(),
            configuration,
            clauses: clauses.into_iter().flatten().collect(),
            sql_files,
            python_files,
        })
    }

    pub fn statement(&self, mode: &str, compiled: &[File]) -> String {
        let file = |(name, text): &File| {
            let tag = (0..)
                .map(|number| format!("$f{number}$"))
                .find(|tag| !format!("{text}$").contains(tag))
                .unwrap_or_default();
            format!("{} {tag}{text}{tag}", literal(name))
        };
        let files = self.sql_files.iter().chain(compiled).map(file).collect::<Vec<_>>().join(",\n");
        // The server then tells that nothing is declared.
        let files = if files.is_empty() { "'' $$$$".into() } else { files };
        format!(
            "CREATE OR REPLACE PIPELINE {} {} {mode} AS FILES (\n{files})",
            quote_ident(&self.name),
            self.clauses.join(" ")
        )
    }
}

/// Those in SQL and those in Python, each by its path within the project.
fn source_files(folder: &Path, libraries: &[Library]) -> Result<(Vec<File>, Vec<String>)> {
    let mut paths = BTreeSet::new();
    for Library { glob: Glob { include } } in libraries {
        let pattern = Path::new(&Pattern::escape(&folder.to_string_lossy())).join(include);
        let pattern = if pattern.ends_with("**") { pattern.join("*") } else { pattern };
        let options = MatchOptions { require_literal_leading_dot: true, ..MatchOptions::new() };
        let invalid = |cause: &dyn std::fmt::Display| {
            error!(InvalidParameterValue, "could not use the library {include}: {cause}")
        };
        for path in glob::glob_with(&pattern.to_string_lossy(), options).map_err(|cause| invalid(&cause))? {
            paths.insert(path.map_err(|cause| invalid(&cause))?);
        }
    }
    let (mut files, mut python_files) = (Vec::new(), Vec::new());
    for path in paths.iter().filter(|path| path.is_file()) {
        let name = path.strip_prefix(folder).unwrap_or(path).display().to_string();
        match path.extension().map(|extension| extension.to_string_lossy().to_lowercase()).as_deref() {
            Some("sql") => match read(path)? {
                text if text.contains('\0') => bail!(CharacterNotInRepertoire, "{name} is not UTF-8 text"),
                text => files.push((name, text)),
            },
            Some("py") => python_files.push(name),
            Some("ipynb") => {
                return Err(Error::unsupported(format!("the notebook {name}"))
                    .with_hint("Export it as a .py or a .sql file, or leave it out of libraries."));
            }
            _ => {}
        }
    }
    if files.is_empty() && python_files.is_empty() {
        bail!(UndefinedFile, "the libraries of the project in \"{}\" include no .sql or .py file", folder.display());
    }
    Ok((files, python_files))
}

const FIRST_SOURCE: &str = r#"-- To load files, make this a streaming table that selects from STREAM read_files("/some/folder").
CREATE OR REFRESH MATERIALIZED VIEW orders (
  CONSTRAINT has_amount EXPECT (amount > 0) ON VIOLATION DROP ROW
) AS
SELECT * FROM VALUES (1, "Lyon", 12.50), (2, "Nice", 8.00), (3, "Lyon", 0.00) AS orders (id, city, amount);

CREATE OR REFRESH MATERIALIZED VIEW revenue_by_city AS
SELECT city, sum(amount) AS revenue FROM orders GROUP BY city;
"#;

pub fn init(name: Option<String>, folder: Option<PathBuf>) -> Result<()> {
    let folder = folder.or(name.clone().map(PathBuf::from)).unwrap_or(".".into());
    let failure = |cause| Error::io(format_args!("make a project in \"{}\"", folder.display()), &cause);
    let own_name =
        std::path::absolute(&folder).map_err(failure)?.file_name().map(|name| name.to_string_lossy().into_owned());
    let name = name.or(own_name).unwrap_or("pipeline".into());
    let schema = name.to_lowercase().replace(|letter: char| !letter.is_alphanumeric(), "_");
    let scalar = |text: &str| serde_norway::to_string(text).map_err(Error::internal);
    let spec = format!(
        "name: {}schema: {}libraries:\n  - glob:\n      include: transformations/**\n",
        scalar(&name)?,
        scalar(&schema)?
    );
    let source = folder.join("transformations/orders.sql");
    if let Some(taken) =
        SPEC_NAMES.iter().map(|name| folder.join(name)).chain([source.clone()]).find(|path| path.exists())
    {
        bail!(DuplicateObject, "\"{}\" already exists", taken.display());
    }
    fs::create_dir_all(folder.join("transformations")).map_err(failure)?;
    fs::write(source, FIRST_SOURCE).and_then(|()| fs::write(folder.join(SPEC_NAMES[0]), spec)).map_err(failure)?;
    print(&format!(
        "Made the pipeline {name} in {}. From there, run it with:\n\n    lakewire pipeline run --data-dir lakewire-data",
        folder.display()
    ))
}
