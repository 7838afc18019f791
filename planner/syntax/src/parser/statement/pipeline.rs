//! Statements about pipelines.

use std::mem::discriminant;

use lakewire_values::{Result, error};

use crate::ast::{CreatePipeline, Ident, PipelineSetting, RefreshPipeline, Statement};
use crate::parser::Parser;

/// What errors call a source that was given without a name.
const UNNAMED_FILE: &str = "source";

impl Parser<'_> {
    pub(super) fn create_pipeline(&mut self, replace: bool) -> Result<Statement> {
        let (mode, name, settings) = (self.create_mode(replace)?, self.ident()?, self.pipeline_settings()?);
        self.expect("as")?;
        let files = match self.eat("files") {
            true => self.parenthesized_list(|parser| Ok((parser.string()?, parser.string()?)))?,
            false => vec![(UNNAMED_FILE.to_owned(), self.string()?)],
        };
        Ok(Statement::CreatePipeline(Box::new(CreatePipeline { name, mode, settings, files })))
    }

    pub(super) fn alter_pipeline(&mut self, name: Ident) -> Result<Statement> {
        if let Some(paused) = self.choose(&[("pause", true), ("resume", false)]) {
            return Ok(Statement::AlterPipeline { name, settings: vec![PipelineSetting::Paused(paused)] });
        }
        self.refuse_after("ALTER PIPELINE", &["rename"])?;
        self.expect("set")?;
        match self.pipeline_settings()? {
            none if none.is_empty() => Err(self.unexpected()),
            settings => Ok(Statement::AlterPipeline { name, settings }),
        }
    }

    fn pipeline_settings(&mut self) -> Result<Vec<PipelineSetting>> {
        use PipelineSetting::*;
        let clause = |setting: &PipelineSetting| match setting {
            Continuous | Scheduled(_) => discriminant(&Triggered),
            other => discriminant(other),
        };
        let mut settings = Vec::new();
        loop {
            let position = self.position();
            let setting = match () {
                () if self.eat("catalog") => Catalog(self.ident()?),
                () if self.eat("schema") => Schema(self.ident()?),
                () if self.eat("storage") => Storage(if self.eat("default") { None } else { Some(self.string()?) }),
                () if self.eat("configuration") => Configuration(self.properties()?),
                () if self.eat("triggered") => Triggered,
                () if self.eat("continuous") => Continuous,
                () if self.eat("schedule") => Scheduled(self.schedule()?),
                () if self.eat("trigger on update") => Scheduled(self.update_trigger()?),
                () => return Ok(settings),
            };
            if settings.iter().any(|earlier| clause(earlier) == clause(&setting)) {
                return Err(error!(SyntaxError, "conflicting or redundant options").at(position));
            }
            settings.push(setting);
        }
    }

    pub(super) fn refresh_pipeline(&mut self) -> Result<Statement> {
        let (name, full) = (self.ident()?, self.eat("full"));
        let dataset = |parser: &mut Self| Ok((parser.name()?, parser.eat("full")));
        let only = self.after("only", |parser| parser.parenthesized_list(dataset))?.unwrap_or_default();
        let asynchronous = !self.eat("sync") && self.eat("async");
        Ok(Statement::RefreshPipeline(RefreshPipeline { name, full, only, asynchronous }))
    }
}
