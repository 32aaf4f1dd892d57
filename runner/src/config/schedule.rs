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
        let parser = CronParser::builder().fixed_time_rule(FixedTimeRule::NoWildcard).build();
        let cron = parser
            .parse(expression)
            .map_err(|error| format!("{expression:?} is not a cron schedule: {error}"))?;
        let offset = || jiff::fmt::strtime::parse("%:z", zone).ok()?.offset().map(TimeZone::fixed);
        let zone = (TimeZone::get(zone).ok().or_else(offset)).ok_or_else(|| {
            format!("{zone:?} is not a time zone such as Asia/Shanghai or +08:00")
        })?;
        let schedule = Self { cron, zone };
        schedule.after(0).ok_or_else(|| format!("the schedule {expression:?} never comes due"))?;
        Ok(schedule)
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
