//! Notices and warnings on their way to a client. A plan may raise one on any thread, even while its rows are sent.

use std::sync::Arc;

use lakewire_values::{Error, Notice, Severity};
use parking_lot::Mutex;

/// A fault that a thousand files share is not worth a thousand lines.
const MAX_REMARKS: usize = 20;

#[derive(Clone, Default)]
pub(crate) struct Notices(Arc<Mutex<Vec<Notice>>>);

impl Notices {
    pub fn push(&self, notice: Notice) {
        self.0.lock().push(notice);
    }

    /// Adds one about the input, unless it is there already or there are enough of its severity.
    pub fn remark(&self, severity: Severity, report: Error) {
        let mut notices = self.0.lock();
        let alike = || notices.iter().filter(|notice| notice.severity == severity);
        if alike().count() < MAX_REMARKS && alike().all(|notice| notice.report.message() != report.message()) {
            notices.push(Notice { severity, report });
        }
    }

    pub fn warn(&self, report: Error) {
        self.remark(Severity::Warning, report);
    }

    pub fn count(&self) -> usize {
        self.0.lock().len()
    }

    pub fn warnings_after(&self, count: usize) -> Vec<String> {
        let notices = self.0.lock();
        let warnings = notices.iter().skip(count).filter(|notice| notice.severity == Severity::Warning);
        warnings.map(|notice| notice.report.message().to_owned()).collect()
    }

    pub fn take(&self) -> Vec<Notice> {
        std::mem::take(&mut self.0.lock())
    }
}
