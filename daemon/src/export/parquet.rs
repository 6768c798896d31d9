//! Writes a table as a Parquet file.

use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use parquet::basic::{LogicalType, Repetition, Type as Physical};
use parquet::data_type::{
    BoolType, ByteArray, ByteArrayType, DataType, DoubleType, FloatType, Int64Type,
};
use parquet::file::metadata::KeyValue;
use parquet::file::writer::{SerializedColumnWriter, SerializedFileWriter};
use parquet::schema::types::{Type, TypePtr};

pub(super) enum Values {
    Bool(Vec<bool>),
    Int(Vec<i64>),
    Float(Vec<f32>),
    Double(Vec<f64>),
    Text(Vec<String>),
}

pub(super) struct Column {
    pub name: String,
    pub values: Values,
    /// Of each row's nested lists, from the outermost. With none, a row is one value.
    pub shape: Vec<usize>,
}

impl Values {
    pub fn named(self, name: &str) -> Column {
        Column {
            name: name.into(),
            values: self,
            shape: Vec::new(),
        }
    }
}

impl Column {
    pub fn in_lists_of(self, shape: &[usize]) -> Self {
        Self {
            shape: shape.into(),
            ..self
        }
    }

    fn field(&self) -> Result<TypePtr> {
        let (physical, logical) = match self.values {
            Values::Bool(_) => (Physical::BOOLEAN, None),
            Values::Int(_) => (Physical::INT64, None),
            Values::Float(_) => (Physical::FLOAT, None),
            Values::Double(_) => (Physical::DOUBLE, None),
            Values::Text(_) => (Physical::BYTE_ARRAY, Some(LogicalType::String)),
        };
        let value = |name| {
            (Type::primitive_type_builder(name, physical).with_logical_type(logical.clone()))
                .with_repetition(Repetition::REQUIRED)
                .build()
        };
        let group = |name, repetition, field| {
            Type::group_type_builder(name)
                .with_repetition(repetition)
                .with_fields(vec![Arc::new(field)])
        };
        let name_at = |depth| if depth == 0 { &self.name } else { "element" };

        let mut field = value(name_at(self.shape.len()))?;
        for depth in (0..self.shape.len()).rev() {
            let items = group("list", Repetition::REPEATED, field).build()?;
            let list = group(name_at(depth), Repetition::REQUIRED, items);
            field = list.with_logical_type(Some(LogicalType::List)).build()?;
        }
        Ok(field.into())
    }

    fn put<T: DataType>(
        &self,
        values: &[T::T],
        writer: &mut SerializedColumnWriter<'_>,
    ) -> Result<()> {
        // Each value says how deep it lies, and how many of the lists round it began before it.
        let depth = self.shape.len();
        let begun = |place: usize| {
            let lengths = (0..depth).map(|list| self.shape[list..].iter().product());
            lengths
                .filter(|length| !place.is_multiple_of(*length))
                .count() as i16
        };
        let present = (depth > 0).then(|| vec![depth as i16; values.len()]);
        let continues: Option<Vec<_>> = (depth > 0).then(|| (0..values.len()).map(begun).collect());
        writer
            .typed::<T>()
            .write_batch(values, present.as_deref(), continues.as_deref())?;
        Ok(())
    }

    fn write(&self, writer: &mut SerializedColumnWriter<'_>) -> Result<()> {
        match &self.values {
            Values::Bool(values) => self.put::<BoolType>(values, writer),
            Values::Int(values) => self.put::<Int64Type>(values, writer),
            Values::Float(values) => self.put::<FloatType>(values, writer),
            Values::Double(values) => self.put::<DoubleType>(values, writer),
            Values::Text(texts) => {
                let values: Vec<ByteArray> =
                    texts.iter().map(|text| text.as_str().into()).collect();
                self.put::<ByteArrayType>(&values, writer)
            }
        }
    }
}

/// `pandas` is that library's own description of the table.
pub(super) fn write(path: &Path, columns: &[Column], pandas: Option<String>) -> Result<()> {
    let fields = columns.iter().map(Column::field).collect::<Result<_>>()?;
    let schema = Type::group_type_builder("schema")
        .with_fields(fields)
        .build()?;
    std::fs::create_dir_all(path.with_file_name(""))?;
    let mut file = SerializedFileWriter::new(File::create(path)?, schema.into(), Arc::default())?;

    let mut rows = file.next_row_group()?;
    for column in columns {
        let mut writer = rows.next_column()?.expect("the schema has every column");
        column.write(&mut writer)?;
        writer.close()?;
    }
    rows.close()?;
    if let Some(pandas) = pandas {
        file.append_key_value_metadata(KeyValue::new("pandas".into(), pandas));
    }
    file.close()?;
    Ok(())
}
