//! Shorthands for building a job in code. Whatever has none is a public field.

use super::{Input, Job, Join, OneOrMore, Partition, Stage};

fn strings(texts: impl IntoIterator<Item: Into<String>>) -> Vec<String> {
    texts.into_iter().map(Into::into).collect()
}

/// Builder methods, each of which changes one field.
macro_rules! setters {
    ($($(#[$doc:meta])* $name:ident($this:ident, $($argument:ident: $type:ty),*) $body:block)*) => {
        $($(#[$doc])*
        #[must_use]
        pub fn $name(mut $this, $($argument: $type),*) -> Self {
            $body;
            $this
        })*
    };
}

impl Input {
    /// An input whose format comes from its file names.
    pub fn at(path: impl Into<String>) -> Self {
        Self { path: OneOrMore::One(path.into()), ..Self::default() }
    }
}

impl Job {
    /// A job with no input, stage or output yet.
    pub fn named(name: impl Into<String>) -> Self {
        Self { name: Some(name.into()), ..Self::default() }
    }

    setters! {
        /// Sets the path of the only input.
        input(self, path: impl Into<String>) { self.input = Some(Input::at(path)) }
        /// Adds an input that stages can name.
        named_input(self, name: impl Into<String>, input: Input) { self.inputs.insert(name.into(), input) }
        /// Adds a stage after the others.
        stage(self, stage: Stage) { self.stages.push(stage) }
        /// Sets the output folder.
        output(self, path: impl Into<String>) { self.output.path = Some(path.into()) }
        /// Sets a property.
        property(self, name: impl Into<String>, value: impl Into<String>) { self.properties.insert(name.into(), value.into()) }
    }
}

impl Stage {
    /// A stage that passes its rows on unchanged.
    pub fn new() -> Self {
        Self::default()
    }

    setters! {
        /// Sets `name`.
        name(self, name: impl Into<String>) { self.name = Some(name.into()) }
        /// Sets `from`.
        from(self, sources: impl IntoIterator<Item: Into<String>>) { self.from = OneOrMore::Many(strings(sources)) }
        /// Sets `map.where`.
        filter(self, condition: impl Into<String>) { self.map.condition = Some(condition.into()) }
        /// Sets `map.select`.
        select(self, expressions: impl IntoIterator<Item: Into<String>>) { self.map.select = Some(strings(expressions)) }
        /// Sets `map.rust`.
        mapper(self, component: impl Into<String>) { self.map.rust = Some(component.into()) }
        /// Sets `key`.
        key(self, columns: impl IntoIterator<Item: Into<String>>) { self.key = Some(strings(columns)) }
        /// Sets `order`.
        order(self, columns: impl IntoIterator<Item: Into<String>>) { self.order = strings(columns) }
        /// Sets `partition`.
        partition(self, partition: Partition) { self.partition = Some(partition) }
        /// Sets `reducers`. Zero leaves the number to be chosen.
        reducers(self, count: u32) { self.reducers = count.try_into().ok() }
        /// Sets `combine.rust`.
        combiner(self, component: impl Into<String>) { self.combine.rust = Some(component.into()) }
        /// Sets `reduce.rust`.
        reducer(self, component: impl Into<String>) { self.reduce.rust = Some(component.into()) }
        /// Sets `reduce.aggregate`.
        aggregate(self, aggregates: impl IntoIterator<Item: Into<String>>) { self.reduce.aggregate = Some(strings(aggregates)) }
        /// Sets `reduce.join`.
        join(self, join: Join) { self.reduce.join = Some(join) }
    }
}
