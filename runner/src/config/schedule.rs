use croner::{
    Cron,
    parser::{CronParser, FixedTimeRule},
};
use jiff::{Timestamp, tz::TimeZone};

/// A cron expression in a time zone. It has five fields, or six with seconds first.
///
/// When clocks go forward, a fixed time that is skipped runs at the first valid time. When they go
/// back, a fixed time runs once, and a wildcard or step runs in both passes.
pub struct Schedule {
    cron: Cron,
    zone: TimeZone,
}

impl Schedule {
    pub fn new(expression: &str, zone: &str) -> Result<Self, String> {
        let parser = CronParser::builder().fixed_time_rule(FixedTimeRule::NoWildcard);
        let cron = (parser.sloppy_ranges(true).build())
            .parse(&with_wildcards(expression))
            .map_err(|error| format!("{expression:?} is not a cron schedule: {error}"))?;
        let offset = || jiff::fmt::strtime::parse("%:z", zone).ok()?.offset().map(TimeZone::fixed);
        let zone = (TimeZone::get(zone).ok().or_else(offset)).ok_or_else(|| {
            format!("{zone:?} is not a time zone such as Asia/Shanghai or +08:00")
        })?;
        let schedule = Self { cron, zone };
        schedule.after(0).ok_or_else(|| format!("the schedule {expression:?} never comes due"))?;
        Ok(schedule)
    }

    /// Whether the expression has a step with a start and no end, as in `5/15`. Runners of layout 1
    /// cannot parse that.
    pub fn has_open_step(expression: &str) -> bool {
        let mut steps = expression.split([' ', '\t', ',']).filter_map(|part| part.split_once('/'));
        steps.any(|(range, _)| !range.contains(['*', '?', '-']))
    }

    /// Refuses a numeric weekday in an expression that has a `?`. That is Quartz's form, in which
    /// each number means a day earlier than in cron.
    pub fn check_weekdays(expression: &str) -> Result<(), String> {
        let mut fields = expression.split_whitespace().skip_while(|&field| field != "?");
        let is_number = |day: &str| day.starts_with(|first: char| first.is_ascii_digit());
        match fields.nth(2) {
            Some(days) if days.split([',', '-']).any(is_number) => Err(format!(
                "{expression:?} is ambiguous, since Quartz counts Sunday as 1 and cron as 0: \
                 name the weekdays, as in MON-FRI"
            )),
            _ => Ok(()),
        }
    }

    /// The first tick after a time. All times are Unix milliseconds.
    pub fn after(&self, ms: u64) -> Option<u64> {
        let tick = self.cron.find_next_occurrence(&self.local(ms)?, false).ok()?;
        tick.timestamp().as_millisecond().try_into().ok()
    }

    /// The last tick at or before a time.
    pub fn latest(&self, ms: u64) -> Option<u64> {
        let tick = self.cron.find_previous_occurrence(&self.local(ms)?, true).ok()?;
        tick.timestamp().as_millisecond().try_into().ok()
    }

    fn local(&self, ms: u64) -> Option<jiff::ZonedDateTime> {
        let second = Timestamp::from_second((ms / 1000).cast_signed()).ok()?;
        Some(second.to_zoned_datetime(self.zone.clone()))
    }
}

/// Rewrites `0/2` as `*/2` in the second, minute and hour fields, so that it too runs in both
/// passes of the hour that repeats when clocks go back.
fn with_wildcards(expression: &str) -> String {
    let fields = Vec::from_iter(expression.split_whitespace());
    let clock = if fields.len() > 5 { 3 } else { 2 };
    let rewrite = |(index, field): (usize, &str)| match field.strip_prefix("0/") {
        Some(step) if index < clock => format!("*/{step}"),
        _ => field.into(),
    };
    Vec::from_iter(fields.into_iter().enumerate().map(rewrite)).join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::time::parse_instant;

    fn ticks(expression: &str, zone: &str, from: &str, until: &str) -> Vec<String> {
        let schedule = Schedule::new(expression, zone).unwrap();
        let (from, until) = (parse_instant(from).unwrap(), parse_instant(until).unwrap());
        let ticks = std::iter::successors(schedule.after(from - 1), |&tick| schedule.after(tick));
        let show = |tick: u64| {
            assert_eq!(schedule.latest(tick + 999), Some(tick));
            Timestamp::from_millisecond(tick as i64).unwrap().to_string()
        };
        ticks.take_while(|&tick| tick < until).map(show).collect()
    }

    #[test]
    fn daylight_saving_neither_drops_nor_doubles_a_fixed_time() {
        let new_york = |expression, from, until| ticks(expression, "America/New_York", from, until);
        assert_eq!(
            new_york("30 2 * * *", "2027-03-14T00:00Z", "2027-03-15T00:00Z"),
            ["2027-03-14T07:00:00Z"]
        );
        assert_eq!(
            new_york("30 1 * * *", "2027-11-07T00:00Z", "2027-11-08T00:00Z"),
            ["2027-11-07T05:30:00Z"]
        );
        assert_eq!(new_york("30 1,13 * * *", "2027-11-07T00:00Z", "2027-11-08T00:00Z").len(), 2);
        assert_eq!(new_york("* * * * *", "2027-11-07T05:00Z", "2027-11-07T07:00Z").len(), 120);
    }

    #[test]
    fn a_step_may_name_only_its_start() {
        let hour = |expression| ticks(expression, "UTC", "2027-01-01T00:00Z", "2027-01-01T01:00Z");
        assert_eq!(hour("0/15 * * * *"), hour("0,15,30,45 * * * *"));
        assert_eq!(hour("0 5/20 * * * ?"), hour("5,25,45 * * * *"));
        let repeated = |it| ticks(it, "America/New_York", "2027-11-07T05:00Z", "2027-11-07T07:00Z");
        assert_eq!(repeated("0/15 * * * *").len(), 8);
        assert_eq!(repeated("0 0/1 * * *"), repeated("0 */1 * * *"));
    }

    #[test]
    fn quartzs_numbers_for_weekdays_are_refused() {
        for ambiguous in ["0 0 9 ? * 2-6", "0 15 10 ? * 6L 2027", "0 9 ? * MON,3"] {
            assert!(Schedule::check_weekdays(ambiguous).is_err(), "{ambiguous}");
        }
        for clear in ["0 9 * * 1-5", "0 0 9 ? * MON#2", "0 0/15 * * * ?", "0 0 9 1 * ? 2027"] {
            assert_eq!(Schedule::check_weekdays(clear), Ok(()));
        }
    }

    #[test]
    fn offsets_nicknames_and_mistakes() {
        assert_eq!(
            ticks("@daily", "+08:00", "2027-01-01T00:00Z", "2027-01-02T00:00Z"),
            ["2027-01-01T16:00:00Z"]
        );
        for (expression, zone, why) in [
            ("* * *", "UTC", "not a cron"),
            ("0 0 30 2 *", "UTC", "never"),
            ("@daily", "Mars", "not a time zone"),
        ] {
            assert!(Schedule::new(expression, zone).err().unwrap().contains(why), "{expression}");
        }
    }
}
