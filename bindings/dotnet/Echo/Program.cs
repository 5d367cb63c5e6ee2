// An asynchronous echo server, and its client.
//
//   dotnet run -- rdma://:9000
//   dotnet run -- rdma://node7:9000 hello
using System.Text;
using RdmaNet;

switch (args)
{
    case [var address]:
        using (var listener = new RdmaListener(address))
        {
            Console.WriteLine($"listening on {listener.LocalAddress}");
            while (true)
            {
                var conn = await listener.AcceptAsync();
                _ = Task.Run(() => Echo(conn));
            }
        }
    case [var address, var message]:
        using (var limit = new CancellationTokenSource(TimeSpan.FromSeconds(30)))
        await using (var conn = await RdmaStream.ConnectAsync(address, limit.Token))
        {
            await conn.WriteAsync(Encoding.UTF8.GetBytes(message), limit.Token);
            conn.CloseWrite();
            Console.WriteLine(await new StreamReader(conn).ReadToEndAsync(limit.Token));
        }
        return 0;
    default:
        Console.Error.WriteLine("usage: Echo ADDRESS [MESSAGE]");
        return 2;
}

static async Task Echo(RdmaStream conn)
{
    try
    {
        await using (conn) await conn.CopyToAsync(conn);
    }
    catch (IOException e)
    {
        Console.Error.WriteLine(e.Message);
    }
}
