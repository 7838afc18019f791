import java.io.StringReader;
import java.io.StringWriter;
import java.math.BigDecimal;
import java.sql.*;
import java.time.LocalDate;
import java.time.OffsetDateTime;
import java.util.ArrayList;
import java.util.List;
import java.util.Properties;
import java.util.UUID;
import org.postgresql.PGConnection;

/** Uses a server through pgjdbc, and prints what it sees under "## name" headings. test_jdbc.py judges the output. */
public class Jdbc {
    interface Scenario {
        void run(Connection connection) throws Exception;
    }

    interface Lookup {
        ResultSet run(DatabaseMetaData metadata) throws SQLException;
    }

    interface Action {
        void run() throws SQLException;
    }

    static final Properties login = new Properties();

    /** Takes the URLs of the sample database and of an empty one, a user and a password. */
    public static void main(String[] arguments) {
        login.setProperty("user", arguments[2]);
        login.setProperty("password", arguments[3]);
        metadata(arguments[0]);
        reading(arguments[0]);
        writing(arguments[1]);
    }

    static void metadata(String url) {
        String[] kinds = {"TABLE", "VIEW", "MATERIALIZED VIEW"};
        lookup(url, "schemas", m -> m.getSchemas());
        lookup(url, "tables", m -> m.getTables(null, null, "%", kinds));
        lookup(url, "tables_and_indexes", m -> m.getTables(null, "public", "order%", null));
        lookup(url, "columns", m -> m.getColumns(null, "public", "%", "%"));
        lookup(url, "columns_of_every_type", m -> m.getColumns(null, "lab", "%", "%"));
        lookup(url, "computed_columns", m -> m.getColumns(null, "computed", "tickets", "id"));
        lookup(url, "primary_keys", m -> m.getPrimaryKeys(null, "public", "order_lines"));
        lookup(url, "imported_keys", m -> m.getImportedKeys(null, "public", "orders"));
        lookup(url, "exported_keys", m -> m.getExportedKeys(null, "public", "orders"));
        lookup(url, "row_identifier", m -> m.getBestRowIdentifier(null, "public", "order_lines", 0, true));
        lookup(url, "table_privileges", m -> m.getTablePrivileges(null, "public", "orders"));
        lookup(url, "column_privileges", m -> m.getColumnPrivileges(null, "public", "orders", "id"));
        lookup(url, "functions", m -> m.getFunctions(null, "public", "%"));
        lookup(url, "procedures", m -> m.getProcedures(null, "public", "%"));
        lookup(url, "user_types", m -> m.getUDTs(null, "lab", "nothing", null));
        scenario(url, "indexes", c -> print(c.getMetaData().getIndexInfo(null, "public", "orders", false, true),
                "INDEX_NAME", "NON_UNIQUE", "TYPE", "ORDINAL_POSITION", "COLUMN_NAME", "ASC_OR_DESC"));
        scenario(url, "types", c -> {
            List<String> wanted = List.of("bool", "int4", "int8", "numeric", "text", "varchar", "timestamptz", "_int4");
            List<String> found = new ArrayList<>();
            ResultSet types = c.getMetaData().getTypeInfo();
            while (types.next()) {
                if (wanted.contains(types.getString(1))) {
                    found.add(row(types, "TYPE_NAME", "DATA_TYPE", "PRECISION", "CASE_SENSITIVE", "MAXIMUM_SCALE"));
                }
            }
            found.stream().sorted().forEach(System.out::println);
        });
        scenario(url, "server", c -> {
            DatabaseMetaData m = c.getMetaData();
            say(m.getDatabaseProductName(), m.getDatabaseMajorVersion(), m.getMaxColumnNameLength(),
                    m.getMaxColumnsInIndex(), m.getDefaultTransactionIsolation(), c.getSchema(), c.isValid(30),
                    List.of(m.getSQLKeywords().split(",")).contains("ilike"));
        });
        scenario(url, "result_metadata", c -> {
            ResultSetMetaData m = c.prepareStatement("select id, name as who, balance, id + 1 from customers").getMetaData();
            for (int i = 1; i <= m.getColumnCount(); i++) {
                say(m.getColumnLabel(i), m.getTableName(i), m.getColumnTypeName(i), m.getPrecision(i), m.getScale(i),
                        m.isNullable(i), m.isAutoIncrement(i));
            }
        });
        scenario(url, "parameter_metadata", c -> {
            String sql = "select 1 from orders where id = ? and placed > ? and total < ? limit ?";
            ParameterMetaData m = c.prepareStatement(sql).getParameterMetaData();
            say(m.getParameterTypeName(1), m.getParameterTypeName(2), m.getParameterTypeName(3), m.getParameterTypeName(4));
        });
    }

    static void reading(String url) {
        // The driver changes to binary results at the sixth run.
        scenario(url, "past_the_prepare_threshold", c -> {
            PreparedStatement query = c.prepareStatement("select ts, d, n from lab.kinds where i4 = ?");
            for (int run = 0; run < 10; run++) {
                query.setInt(1, 4);
                ResultSet rows = query.executeQuery();
                rows.next();
                say(rows.getTimestamp(1), rows.getDate(2), rows.getBigDecimal(3));
            }
        });
        scenario(url, "every_type", c -> {
            PreparedStatement query = c.prepareStatement("select * from lab.kinds order by i4");
            for (int run = 0; run < 7; run++) {
                ResultSet rows = query.executeQuery();
                while (rows.next()) {
                    List<Object> values = new ArrayList<>();
                    for (int i = 1; i <= rows.getMetaData().getColumnCount(); i++) {
                        Object value = rows.getObject(i);
                        values.add(value instanceof byte[] ? java.util.Arrays.toString((byte[]) value) : value);
                    }
                    say(values.toArray());
                }
            }
        });
        scenario(url, "fetch_size", c -> {
            c.setAutoCommit(false);
            for (int last : new int[] {12, 13}) {
                PreparedStatement query = c.prepareStatement("select id from orders where id <= ? order by id");
                query.setInt(1, last);
                query.setFetchSize(2);
                List<Object> seen = new ArrayList<>();
                for (ResultSet rows = query.executeQuery(); rows.next(); ) {
                    seen.add(rows.getLong(1));
                    c.createStatement().executeQuery("select count(*) from customers").close();
                }
                say(seen.toArray());
            }
            c.commit();
        });
        scenario(url, "query_timeout", c -> {
            Statement statement = c.createStatement();
            statement.setQueryTimeout(1);
            fails(() -> statement.execute("select pg_sleep(50)"));
            print(c.createStatement().executeQuery("select 'alive'"));
        });
        scenario(url, "session", c -> {
            c.setSchema("lab");
            c.setClientInfo("ApplicationName", "report");
            c.setTransactionIsolation(Connection.TRANSACTION_REPEATABLE_READ);
            say(c.getSchema(), c.getClientInfo("ApplicationName"), c.getTransactionIsolation());
            c.setReadOnly(true);
            c.setAutoCommit(false);
            fails(() -> c.createStatement().execute("delete from kinds where false"));
        });
        scenario(url, "escapes", c -> print(c.createStatement().executeQuery(
                "select {fn ucase(name)}, {fn year(joined)} from customers where joined > {d '2024-01-01'}")));
    }

    static void writing(String url) {
        scenario(url, "timestamp_and_boolean", c -> {
            c.createStatement().execute("create table flags (ts timestamp, ok boolean)");
            PreparedStatement insert = c.prepareStatement("insert into flags (ts, ok) values (?, ?)");
            insert.setTimestamp(1, Timestamp.valueOf("2024-02-29 13:14:15.5"));
            insert.setBoolean(2, true);
            insert.addBatch();
            say(insert.executeBatch()[0]);
            print(c.createStatement().executeQuery("select * from flags"));
        });
        scenario(url, "parameters", c -> {
            c.createStatement().execute("create table given (i int8, n numeric(8,3), f float8, s text, b bytea, d date,"
                    + " t time, tz timestamptz, u uuid, a int4[], j jsonb, nothing int)");
            PreparedStatement insert = c.prepareStatement("insert into given values (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)");
            c.setAutoCommit(false);
            for (int run = 0; run < 7; run++) {
                insert.setShort(1, (short) 7);
                insert.setBigDecimal(2, new BigDecimal("-12.345"));
                insert.setDouble(3, 0.1);
                insert.setString(4, "it's");
                insert.setBytes(5, new byte[] {-1, 0});
                insert.setDate(6, Date.valueOf(LocalDate.of(2024, 2, 29)));
                insert.setTime(7, Time.valueOf("01:02:03"));
                insert.setObject(8, OffsetDateTime.parse("2024-02-29T12:00:00Z"));
                insert.setObject(9, new UUID(1, 2));
                insert.setObject(10, new int[] {1, 2});
                insert.setObject(11, "{\"a\":1}", Types.OTHER);
                insert.setNull(12, Types.INTEGER);
                insert.executeUpdate();
            }
            c.commit();
            print(c.createStatement().executeQuery("select distinct *, count(*) over () from given"));
        });
        for (String rewrite : new String[] {"false", "true"}) {
            scenario(url + "?reWriteBatchedInserts=" + rewrite, "batch_rewritten_" + rewrite, c -> {
                c.createStatement().execute("create table batch_" + rewrite + " (i int not null, s text)");
                PreparedStatement insert = c.prepareStatement("insert into batch_" + rewrite + " values (?, ?)");
                c.setAutoCommit(false);
                for (int i = 1; i <= 600; i++) {
                    insert.setInt(1, i);
                    insert.setString(2, "row " + i);
                    insert.addBatch();
                }
                say(insert.executeBatch().length);
                c.commit();
                insert.addBatch();
                insert.setNull(1, Types.INTEGER);
                insert.addBatch();
                fails(insert::executeBatch);
                c.rollback();
                print(c.createStatement().executeQuery("select count(*), sum(i), max(s) from batch_" + rewrite));
            });
        }
        scenario(url, "generated_keys_and_savepoints", c -> {
            c.createStatement().execute("create table keyed (id int generated always as identity, s text)");
            c.setAutoCommit(false);
            PreparedStatement insert = c.prepareStatement("insert into keyed (s) values (?)", new String[] {"id"});
            insert.setString(1, "kept");
            insert.executeUpdate();
            print(insert.getGeneratedKeys());
            Savepoint savepoint = c.setSavepoint();
            say(c.createStatement().executeUpdate("update keyed set s = 'lost'"));
            c.rollback(savepoint);
            c.commit();
            print(c.createStatement().executeQuery("select * from keyed"));
        });
        scenario(url, "copy", c -> {
            c.createStatement().execute("create table copied (i int, s text)");
            var copier = c.unwrap(PGConnection.class).getCopyAPI();
            say(copier.copyIn("copy copied from stdin csv", new StringReader("1,a\n2,\n")));
            StringWriter out = new StringWriter();
            copier.copyOut("copy (select * from copied order by i) to stdout csv", out);
            System.out.print(out);
        });
    }

    static void scenario(String url, String name, Scenario scenario) {
        System.out.println("## " + name);
        try (Connection connection = DriverManager.getConnection(url, login)) {
            scenario.run(connection);
        } catch (Exception failure) {
            System.out.println("FAILED " + failure);
        }
    }

    static void lookup(String url, String name, Lookup lookup) {
        scenario(url, name, connection -> print(lookup.run(connection.getMetaData())));
    }

    static void fails(Action action) {
        try {
            action.run();
            say("no error");
        } catch (SQLException error) {
            say(error.getSQLState());
        }
    }

    static void print(ResultSet rows, String... columns) throws SQLException {
        while (rows.next()) {
            System.out.println(row(rows, columns));
        }
    }

    /** The named columns, or all of them. */
    static String row(ResultSet rows, String... columns) throws SQLException {
        List<String> values = new ArrayList<>();
        for (String column : columns) {
            values.add(rows.getString(column));
        }
        for (int i = 1; columns.length == 0 && i <= rows.getMetaData().getColumnCount(); i++) {
            values.add(rows.getString(i));
        }
        return String.join("|", values);
    }

    static void say(Object... values) {
        System.out.println(String.join("|", java.util.Arrays.stream(values).map(String::valueOf).toList()));
    }
}
