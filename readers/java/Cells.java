import java.io.IOException;
import java.math.BigDecimal;
import java.util.HexFormat;
import java.util.stream.IntStream;
import org.apache.paimon.data.BinaryString;
import org.apache.paimon.data.Decimal;
import org.apache.paimon.data.InternalRow;
import org.apache.paimon.data.Timestamp;
import org.apache.paimon.shade.jackson2.com.fasterxml.jackson.databind.JsonNode;
import org.apache.paimon.shade.jackson2.com.fasterxml.jackson.databind.ObjectMapper;
import org.apache.paimon.shade.jackson2.com.fasterxml.jackson.databind.node.ArrayNode;
import org.apache.paimon.shade.jackson2.com.fasterxml.jackson.databind.node.ObjectNode;
import org.apache.paimon.types.DataField;
import org.apache.paimon.types.DataType;
import org.apache.paimon.types.DecimalType;
import org.apache.paimon.types.RowType;
import org.apache.paimon.utils.InternalRowUtils;

/** The JSON form of columns, rows and values. */
final class Cells {
    private static final ObjectMapper JSON = new ObjectMapper();

    static String header(RowType type) {
        ObjectNode header = JSON.createObjectNode();
        ArrayNode columns = header.putArray("columns");
        for (DataField field : type.getFields()) {
            columns.addObject().put("name", field.name()).put("comment", field.description());
        }
        return header.toString();
    }

    static String row(InternalRow row, RowType type) {
        return columns(row, type, IntStream.range(0, type.getFieldCount()).toArray());
    }

    static String columns(InternalRow row, RowType type, int[] columns) {
        ArrayNode cells = JSON.createArrayNode();
        for (int i : columns) {
            add(cells, InternalRowUtils.get(row, i, type.getTypeAt(i)));
        }
        return cells.toString();
    }

    /** Paimon compares only with a literal of the column's own type. */
    static Object parse(String text, DataType type) throws IOException {
        JsonNode cell = JSON.readTree(text);
        return switch (type.getTypeRoot()) {
            case BOOLEAN -> JSON.treeToValue(cell, Boolean.class);
            case INTEGER -> Integer.valueOf(cell.toString());
            case BIGINT -> Long.valueOf(cell.toString());
            case VARCHAR -> BinaryString.fromString(JSON.treeToValue(cell, String.class));
            case DOUBLE -> Double.valueOf(cell.required("double").textValue());
            case DECIMAL -> decimal(cell.required("decimal").textValue(), (DecimalType) type);
            case TIMESTAMP_WITH_LOCAL_TIME_ZONE, TIMESTAMP_WITHOUT_TIME_ZONE ->
                    Timestamp.fromMicros(cell.required("micros").longValue());
            case VARBINARY -> HexFormat.of().parseHex(cell.required("hex").textValue());
            default -> throw new IllegalArgumentException("no cell form for " + type);
        };
    }

    private static Decimal decimal(String text, DecimalType type) {
        // This throws where Paimon would round, and so change the question.
        BigDecimal exact = new BigDecimal(text).setScale(type.getScale());
        return Decimal.fromBigDecimal(exact, type.getPrecision(), type.getScale());
    }

    private static void add(ArrayNode cells, Object value) {
        if (value == null) {
            cells.addNull();
        } else if (value instanceof Boolean flag) {
            cells.add(flag);
        } else if (value instanceof Integer number) {
            cells.add(number);
        } else if (value instanceof Long number) {
            cells.add(number);
        } else if (value instanceof BinaryString text) {
            cells.add(text.toString());
        } else if (value instanceof Double number) {
            cells.addObject().put("double", number.toString());
        } else if (value instanceof Decimal number) {
            cells.addObject().put("decimal", number.toBigDecimal().toPlainString());
        } else if (value instanceof Timestamp time) {
            cells.addObject().put("micros", time.toMicros());
        } else if (value instanceof byte[] bytes) {
            cells.addObject().put("hex", HexFormat.of().formatHex(bytes));
        } else {
            throw new IllegalArgumentException("no cell form for " + value.getClass());
        }
    }
}
